import { setApiKey } from "@/api/connection";
import { Field } from "@/components/Field";
import { Screen } from "@/components/Screen";
import { ErrorMessage } from "@/components/States";

export function SignInScreen({ isKeyRejected }: { isKeyRejected: boolean }) {
  return (
    <form
      className="panel stack sign-in"
      action={(form) => setApiKey(String(form.get("key")).trim())}
    >
      <Screen title="Sign in" summary="This server requires an API key." />
      <Field
        label="API key"
        name="key"
        type="password"
        required
        pattern="[ -~]+"
        title="A key has only ASCII characters."
        hint="It stays in this tab, until you close it or sign out."
      />
      <ErrorMessage error={isKeyRejected && "The server does not accept that key."} />
      <button type="submit" className="primary">
        Sign in
      </button>
    </form>
  );
}

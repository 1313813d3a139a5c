import { useSearchParam } from "@/useSearchParam";
import { Field } from "./Field";

/** Sets the `user` search parameter. An id is exact, so its spaces are kept. */
export function UserLookup({ label = "User id" }: { label?: string }) {
  const [userId, setUserId] = useSearchParam("user");
  return (
    <form className="lookup" action={(form) => setUserId(String(form.get("user")))}>
      <Field label={label} name="user" defaultValue={userId} autoComplete="off" />
      <button type="submit">Look up</button>
    </form>
  );
}

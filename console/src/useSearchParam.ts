import { useSearchParams } from "react-router";

/** A string that lives in the URL, so that a reload and the back button keep it. */
export function useSearchParam(name: string) {
  const [params, setParams] = useSearchParams();
  function setValue(value: string, options?: { replace: boolean }): void {
    const next = new URLSearchParams(params);
    if (value) next.set(name, value);
    else next.delete(name);
    setParams(next, options);
  }
  return [params.get(name) ?? "", setValue] as const;
}

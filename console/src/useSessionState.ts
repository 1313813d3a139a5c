import { useState } from "react";

/** State that survives a reload, and ends with the tab. It must be JSON. */
export function useSessionState<Value>(name: string, initialValue: Value) {
  const key = `matinee.${name}`;
  const [value, setValue] = useState<Value>(
    () => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? initialValue,
  );
  function saveValue(next: Value): void {
    sessionStorage.setItem(key, JSON.stringify(next));
    setValue(next);
  }
  return [value, saveValue] as const;
}

import { useQuery } from "@connectrpc/connect-query";
import { AdminService } from "@proto/admin_pb";

export function useAccess() {
  return useQuery(AdminService.method.getAccess, {}, { staleTime: 60_000 });
}

/** Whether the key has `scope`, and the server has a store for it to act on. */
export function useScope(scope: "events" | "catalog" | "privacy"): boolean {
  const access = useAccess().data;
  return Boolean(access?.hasStore && access.scopes.includes(scope));
}

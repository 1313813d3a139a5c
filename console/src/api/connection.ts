/** The Connect transport, its API key, and the cache of replies. */

import { Code, ConnectError, createClient, type Interceptor } from "@connectrpc/connect";
import { createConnectTransport } from "@connectrpc/connect-web";
import { CatalogService } from "@proto/catalog_pb";
import { FeedbackService } from "@proto/feedback_pb";
import { MutationCache, QueryClient } from "@tanstack/react-query";

// Session storage survives a reload, and ends with the tab.
const KEY_ITEM = "matinee.apiKey";
const TIMEOUT_MS = 15_000;

export function hasApiKey(): boolean {
  return sessionStorage.getItem(KEY_ITEM) !== null;
}

/** Sets or removes the key, and drops every reply that the previous key received. */
export function setApiKey(key: string | null): void {
  if (key === null) sessionStorage.removeItem(KEY_ITEM);
  else sessionStorage.setItem(KEY_ITEM, key);
  void queryClient.resetQueries();
}

const addAuthorization: Interceptor = (next) => (request) => {
  const key = sessionStorage.getItem(KEY_ITEM);
  if (key !== null) request.header.set("authorization", `Bearer ${key}`);
  return next(request);
};

export const transport = createConnectTransport({
  baseUrl: new URL(".", location.href).href,
  useBinaryFormat: true, // An imported history fits the request limit four times as well.
  defaultTimeoutMs: TIMEOUT_MS,
  interceptors: [addAuthorization],
});

export const queryClient: QueryClient = new QueryClient({
  defaultOptions: {
    // The server may be on this machine, so being offline is no reason to pause.
    mutations: { networkMode: "always" },
    queries: {
      networkMode: "always",
      retry: (failureCount, error) =>
        failureCount < 1 && ConnectError.from(error).code === Code.Unavailable,
    },
  },
  // Any write can change any list.
  mutationCache: new MutationCache({ onSuccess: () => void queryClient.invalidateQueries() }),
});

export const catalogClient = createClient(CatalogService, transport);
export const feedbackClient = createClient(FeedbackService, transport);

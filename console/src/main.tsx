import { TransportProvider } from "@connectrpc/connect-query";
import { QueryClientProvider } from "@tanstack/react-query";
import { StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { HashRouter } from "react-router";
import { App } from "./App";
import { queryClient, transport } from "./api/connection";
import "./styles/base.css";
import "./styles/layout.css";
import "./styles/controls.css";
import "./styles/movies.css";
import "./styles/data.css";

createRoot(document.getElementById("root") as HTMLElement).render(
  <StrictMode>
    <TransportProvider transport={transport}>
      <QueryClientProvider client={queryClient}>
        <HashRouter>
          <App />
        </HashRouter>
      </QueryClientProvider>
    </TransportProvider>
  </StrictMode>,
);

import { Code } from "@connectrpc/connect";
import {
  Activity,
  Film,
  GitBranch,
  LogOut,
  MapPinOff,
  Pin,
  Sparkles,
  UsersRound,
} from "lucide-react";
import { useEffect, useRef } from "react";
import { NavLink, Route, Routes, useLocation } from "react-router";
import { hasApiKey, setApiKey } from "./api/connection";
import { useAccess } from "./api/useAccess";
import { Screen } from "./components/Screen";
import { Empty, QueryResult } from "./components/States";
import { MoviesScreen } from "./screens/movies/MoviesScreen";
import { RulesScreen } from "./screens/rules/RulesScreen";
import { SignInScreen } from "./screens/SignInScreen";
import { TrafficScreen } from "./screens/traffic/TrafficScreen";
import { TryScreen } from "./screens/try/TryScreen";
import { UsersScreen } from "./screens/users/UsersScreen";
import { VersionsScreen } from "./screens/versions/VersionsScreen";

const SCREENS = [
  { path: "/", name: "Try it", icon: Sparkles, element: <TryScreen /> },
  { path: "/users", name: "Users", icon: UsersRound, element: <UsersScreen /> },
  { path: "/movies", name: "Movies", icon: Film, element: <MoviesScreen /> },
  { path: "/rules", name: "Rules", icon: Pin, element: <RulesScreen />, scope: "catalog" },
  { path: "/versions", name: "Versions", icon: GitBranch, element: <VersionsScreen /> },
  { path: "/traffic", name: "Traffic", icon: Activity, element: <TrafficScreen /> },
];

const NOT_FOUND = (
  <Screen title="Not found">
    <Empty icon={MapPinOff} title="There is no such screen, or this key may not open it" />
  </Screen>
);

export function App() {
  const access = useAccess();
  const scopes = access.data?.scopes ?? [];
  const isKeyRejected = access.error?.code === Code.Unauthenticated;
  const needsKey = isKeyRejected || (access.data?.keysRequired && !scopes.length);
  const screens = SCREENS.filter(({ scope = "read" }) => !needsKey && scopes.includes(scope));
  return (
    <>
      <header className="top-bar">
        <span className="brand">
          <img src="icon.svg" alt="" width={28} height={28} />
          Matinee
        </span>
        {screens.length > 0 && (
          <nav>
            {screens.map((screen) => (
              <NavLink key={screen.path} to={screen.path}>
                <screen.icon aria-hidden size={17} />
                {screen.name}
              </NavLink>
            ))}
          </nav>
        )}
        {hasApiKey() && !needsKey && (
          <button type="button" onClick={() => setApiKey(null)}>
            <LogOut aria-hidden size={16} />
            Sign out
          </button>
        )}
      </header>
      <main ref={useFocusOnNavigation()} tabIndex={-1}>
        {needsKey ? (
          <SignInScreen isKeyRejected={isKeyRejected} />
        ) : (
          <QueryResult query={access.data ? { ...access, error: null } : access}>
            {() => (
              <Routes>
                {screens.map(({ path, element }) => (
                  <Route key={path} path={path} element={element} />
                ))}
                <Route path="*" element={NOT_FOUND} />
              </Routes>
            )}
          </QueryResult>
        )}
      </main>
    </>
  );
}

/** Starts each new screen at its top, for the eye and for the keyboard. */
function useFocusOnNavigation() {
  const ref = useRef<HTMLElement>(null);
  const { pathname } = useLocation();
  const previousPath = useRef(pathname);
  useEffect(() => {
    if (previousPath.current === pathname) return;
    previousPath.current = pathname;
    ref.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [pathname]);
  return ref;
}

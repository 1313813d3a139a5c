import { timestampMs } from "@bufbuild/protobuf/wkt";
import type { Rule } from "@proto/types_pb";
import { useQuery } from "@tanstack/react-query";
import { Pin, Plus, Trash2 } from "lucide-react";
import { Link, useNavigate, useSearchParams } from "react-router";
import { catalogClient } from "@/api/connection";
import { ConfirmButton } from "@/components/ConfirmButton";
import { Screen } from "@/components/Screen";
import { Empty, QueryResult } from "@/components/States";
import { Table } from "@/components/Table";
import { formatNumber, formatTime } from "@/format";
import { ROW_NAMES } from "@/movies/rows";
import { useMovieTitles } from "@/movies/useMovieTitles";
import { describeFilter } from "./FilterFields";
import { RuleEditor } from "./RuleEditor";

export function RulesScreen() {
  const editedName = useSearchParams()[0].get("edit"); // Empty for a new rule.
  const navigate = useNavigate();
  const query = useQuery({ queryKey: ["rules"], queryFn: listAllRules });
  const newButton = (
    <button type="button" className="primary" onClick={() => navigate("?edit=")}>
      <Plus aria-hidden size={16} />
      New rule
    </button>
  );
  return (
    <Screen
      title="Rules"
      summary="Pin, boost or bury movies. No rule overrides a filter, a dismissal or a hidden movie."
      actions={editedName === null && newButton}
    >
      <QueryResult query={query}>
        {(rules) =>
          editedName === null ? (
            <RuleTable rules={rules} />
          ) : (
            <RuleEditor
              key={editedName}
              rules={rules}
              name={editedName}
              onClose={() => navigate("/rules")}
            />
          )
        }
      </QueryResult>
    </Screen>
  );
}

async function listAllRules(): Promise<Rule[]> {
  const rules: Rule[] = [];
  let pageToken = "";
  do {
    const page = await catalogClient.listRules({ pageToken });
    rules.push(...page.rules);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return rules;
}

function RuleTable({ rules }: { rules: Rule[] }) {
  const getTitle = useMovieTitles(rules.flatMap((rule) => rule.filter?.movieIds.slice(0, 3) ?? []));
  if (!rules.length) {
    return (
      <Empty icon={Pin} title="No rules yet">
        Pin a premiere to the top of a row, or boost horror for October.
      </Empty>
    );
  }
  return (
    <Table label="Rules" columns={["Name", "Effect", "Movies", "Rows", "When", "Actions"]}>
      {rules.map((rule) => (
        <tr key={rule.name}>
          <td>
            <Link to={`?${new URLSearchParams({ edit: rule.name })}`}>{rule.name}</Link>
          </td>
          <td className="nowrap">{describeEffect(rule)}</td>
          <td>{describeFilter(rule.filter, getTitle)}</td>
          <td>{rule.rows.map((row) => ROW_NAMES[row]).join(", ") || "All"}</td>
          <td>{describeSchedule(rule)}</td>
          <td>
            <ConfirmButton
              icon={Trash2}
              label="Delete"
              question={`Delete the rule ${rule.name}?`}
              onConfirm={() => catalogClient.deleteRules({ names: [rule.name] })}
            >
              It stops applying at once. This cannot be undone.
            </ConfirmButton>
          </td>
        </tr>
      ))}
    </Table>
  );
}

function describeEffect({ effect }: Rule): string {
  if (effect.case !== "boost") return `Pin at ${effect.value}`;
  return `${effect.value < 1 ? "Bury" : "Boost"} × ${formatNumber(effect.value, 3)}`;
}

function describeSchedule({ startTime, endTime }: Rule): string {
  if (endTime && timestampMs(endTime) <= Date.now()) return `Ended ${formatTime(endTime)}`;
  if (startTime && timestampMs(startTime) > Date.now()) return `Starts ${formatTime(startTime)}`;
  return endTime ? `Until ${formatTime(endTime)}` : "Always";
}

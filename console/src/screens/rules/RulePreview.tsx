import { Row, type Rule } from "@proto/types_pb";
import { useState } from "react";
import { UserLookup } from "@/components/UserLookup";
import { RowComparison } from "@/movies/RowComparison";
import { RowSelect } from "@/movies/RowSelect";
import { useSearchParam } from "@/useSearchParam";
import { describeFilter } from "./FilterFields";

/** A user's row without the rule and with its draft, which is not saved for this. */
export function RulePreview({ rule, savedName }: { rule: Rule; savedName: string | undefined }) {
  const [userId] = useSearchParam("user");
  const [selectedRow, setSelectedRow] = useState<Row>();
  const row = selectedRow ?? rule.rows[0] ?? Row.UNSPECIFIED;
  const request = { userId, row };
  const before = { ...request, ignoredRules: savedName ? [savedName] : [] };
  // A fixed name, so that typing one sends no requests; no schedule, to show its effect once begun.
  const draft = {
    ...rule,
    name: savedName ?? "this one",
    startTime: undefined,
    endTime: undefined,
  };
  const after = describeFilter(rule.filter, String)
    ? { ...request, previewRules: [draft] }
    : before;
  const user = userId ? `user ${userId}` : "a new visitor";
  return (
    <section className="stack" aria-label="Preview">
      <div className="toolbar">
        <UserLookup label="Preview for user" />
        <RowSelect value={row} onChange={setSelectedRow} />
      </div>
      <RowComparison
        titles={[`Before, for ${user}`, `After, for ${user}`]}
        requests={[before, after]}
      />
    </section>
  );
}

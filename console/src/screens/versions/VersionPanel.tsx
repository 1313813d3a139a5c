import { useQuery } from "@connectrpc/connect-query";
import { RecommenderService, type Validation } from "@proto/recommender_pb";
import { Facts } from "@/components/Facts";
import { QueryResult } from "@/components/States";
import { Table } from "@/components/Table";
import { formatNumber, formatPercent, formatTime } from "@/format";

const METRIC_NAMES = { ndcg: "NDCG@10", recall: "Recall@10", hit_rate: "Hit rate", rmse: "RMSE" };

interface VersionPanelProps {
  state: "Live" | "Candidate";
  name: string;
  /** The percentage of users whom it serves. */
  share: number;
}

export function VersionPanel({ state, name, share }: VersionPanelProps) {
  const query = useQuery(RecommenderService.method.getModel, { modelVersion: name });
  return (
    <section className="panel stack" aria-label={`${state} version`}>
      <div className="heading">
        <h2>{name}</h2>
        <span className={state === "Live" ? "badge positive" : "badge"}>
          {state} for {formatPercent(share / 100, 1)}
        </span>
      </div>
      <QueryResult query={query}>
        {(model) => (
          <>
            <Facts
              facts={{
                Model: model.model,
                Trained: formatTime(model.createTime),
                Users: formatNumber(model.users),
                Movies: formatNumber(model.movies),
                Events: formatNumber(model.events),
                Device: model.device.toUpperCase(),
              }}
            />
            {model.validation ? (
              <Metrics name={name} validation={model.validation} />
            ) : (
              <p className="muted">This version was not validated.</p>
            )}
          </>
        )}
      </QueryResult>
    </section>
  );
}

function Metrics({ name, validation }: { name: string; validation: Validation }) {
  const { model, baseline, split } = validation;
  return (
    <>
      <Table label={`Validation of ${name}`} columns={["Metric", "This version", "Popular"]}>
        {Object.entries(METRIC_NAMES)
          .filter(([key]) => key in model)
          .map(([key, label]) => (
            <tr key={key}>
              <td>{label}</td>
              <td>{model[key]?.toFixed(3)}</td>
              <td>{baseline[key]?.toFixed(3) ?? "–"}</td>
            </tr>
          ))}
      </Table>
      <small>On held-out events. Split: {split}.</small>
    </>
  );
}

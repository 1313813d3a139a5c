import { useQuery } from "@connectrpc/connect-query";
import { AdminService } from "@proto/admin_pb";
import { Bars } from "@/components/Bars";
import { QueryResult } from "@/components/States";
import { formatNumber, formatPercent } from "@/format";

export function Trend({ movieId }: { movieId: string }) {
  const query = useQuery(AdminService.method.getMovieTrend, { movieId }, { refetchInterval: 5000 });
  return (
    <section className="panel stack" aria-label="Trend">
      <h2>Trend</h2>
      <QueryResult query={query}>
        {({ trendingRank, trendingMovieCount, windows }) => {
          if (!windows.length) return <p className="muted">The live version keeps no trends.</p>;
          const peakShare = Math.max(...windows.map((window) => window.watchShare)) || 1;
          const bars = windows.map(({ events, watchShare }) => ({
            label: `Latest ${formatNumber(events)} events`,
            fraction: watchShare / peakShare,
            text: formatPercent(watchShare, 2),
          }));
          return (
            <>
              <p>
                {trendingRank
                  ? `Number ${formatNumber(trendingRank)} of ${formatNumber(trendingMovieCount)} trending movies.`
                  : "Nobody has liked it lately."}{" "}
                Its share of what is watched:
              </p>
              <Bars bars={bars} />
            </>
          );
        }}
      </QueryResult>
    </section>
  );
}

const MAX_MATCH_LABELS = 8;
const MAX_DEFAULT_LABELS = 20;
const LABEL_STYLE = { bgcolor: "rgba(255, 255, 255, 0.85)", font: { size: 11, color: "#1c2230" } };

function normalizeText(text) {
  return text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();
}

// Point labels are escaped for plotly.js, so the query is escaped in the same way.
function tokenizeQuery(query) {
  const escaped = query.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return normalizeText(escaped).split(/\s+/).filter(Boolean);
}

// Returns the largest point first. `viewX` and `viewY` run from 0 to 1 across the viewport.
function listPoints(map) {
  const toFraction = (value, { range: [low, high] }) => (value - low) / (high - low);
  return map.data
    .filter((trace) => trace.visible !== "legendonly")
    .flatMap((trace) =>
      trace.text.map((text, index) => {
        const [x, y, [genres, eventCount]] = [trace.x[index], trace.y[index], trace.customdata[index]];
        const [viewX, viewY] = [toFraction(x, map.layout.xaxis), toFraction(y, map.layout.yaxis)];
        return { trace, index, text, genres, eventCount, x, y, viewX, viewY };
      }),
    )
    .sort((left, right) => right.eventCount - left.eventCount);
}

// Labels the largest points in the viewport, except where labels would overlap.
function labelLargestPoints(map, points) {
  const labeled = [];
  for (const point of points) {
    const { viewX, viewY } = point;
    const isInView = viewX > 0.05 && viewX < 0.95 && viewY > 0 && viewY < 0.95;
    const overlapsLabel = (other) =>
      Math.abs(other.viewX - point.viewX) * map.clientWidth < 260 &&
      Math.abs(other.viewY - point.viewY) * map.clientHeight < 55;
    if (isInView && labeled.length < MAX_DEFAULT_LABELS && !labeled.some(overlapsLabel)) labeled.push(point);
  }
  return labeled.map(({ text, x, y }) => ({
    ...LABEL_STYLE,
    text: text.replace(/ \(.*/, "").replace(/^(.{26}\S*) .{4,}/, "$1…"),
    x,
    y,
    showarrow: false,
    yshift: 15,
  }));
}

// Search matches are often adjacent, so their labels are stacked beside them.
function labelMatches(points) {
  const labeled = points.slice(0, MAX_MATCH_LABELS).sort((left, right) => right.y - left.y);
  return labeled.map(({ text, x, y, viewX }, index) => ({
    ...LABEL_STYLE,
    text,
    x,
    y,
    ax: viewX > 0.5 ? -50 : 50,
    ay: 24 * (index - (labeled.length - 1) / 2),
    xanchor: viewX > 0.5 ? "right" : "left",
    arrowwidth: 1,
  }));
}

function updateLabels(map) {
  const [searchInput, status] = map.parentElement.querySelectorAll("input, output");
  const words = tokenizeQuery(searchInput.value);
  const points = listPoints(map).filter(({ text, genres }) =>
    words.every((word) => normalizeText(`${text} ${genres}`).includes(word)),
  );
  const getIndices = (trace) => points.filter((point) => point.trace === trace).map((point) => point.index);
  status.textContent = words.length ? `${points.length} on the map` : "";
  Plotly.update(
    map,
    { selectedpoints: map.data.map((trace) => (words.length ? getIndices(trace) : null)) },
    { annotations: words.length ? labelMatches(points) : labelLargestPoints(map, points) },
  );
}

async function drawChart(chart) {
  const { data, layout } = JSON.parse(chart.querySelector("script").textContent);
  const isMap = chart.classList.contains("map");
  await Plotly.newPlot(chart, data, layout, {
    responsive: true,
    scrollZoom: isMap,
    doubleClick: "reset",
    displaylogo: false,
    showSendToCloud: false,
    modeBarButtonsToRemove: ["select2d", "lasso2d", "autoScale2d"],
  });
  if (!isMap) return;
  const refreshLabels = () => updateLabels(chart);
  chart.parentElement.querySelector("input").addEventListener("input", refreshLabels);
  chart.on("plotly_relayout", refreshLabels);
  chart.on("plotly_restyle", refreshLabels);
  refreshLabels();
}

document.querySelectorAll(".chart").forEach(drawChart);

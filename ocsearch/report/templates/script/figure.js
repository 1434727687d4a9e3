// The chosen row's figure.

const withSecond = new Set(data.extras.second);
let showsSecond = false;

// Without its suffix; empty if there is none. A dropped candidate has none of its own, but its field may.
function figurePath(row) {
  const id = listing.values("cluster_id")[row] ?? "", field = id.split("c")[0];
  const own = withSecond.has(id) && (showsSecond || !data.hasFigures) ? id + data.secondSuffix : data.hasFigures && id;
  const stem = listing === clusters ? own : data.fieldFigures.includes(field) && field;
  return stem ? `${data.figures}/${encodeURIComponent(stem)}` : "";
}

function drawFigure() {
  const { chosen, order } = listing, path = figurePath(chosen), next = figurePath(order[order.indexOf(chosen) + 1]);
  $("second").hidden = listing !== clusters || !data.hasFigures || !withSecond.has(clusters.values("cluster_id")[chosen]);
  $("second").ariaPressed = showsSecond;
  $("picture").hidden = $("pdf").hidden = !path;
  if (!path || $("picture").getAttribute("href") === `${path}.png`) return;
  // A new element, since an old one would show the last cluster while this one's figure loads.
  const figure = element("img", { id: "figure", src: `${path}.png`, alt: "" });
  figure.onerror = () => figure.replaceWith(`${path}.png is missing: keep this page beside its folder of figures.`);
  $("picture").replaceChildren(figure);
  [$("picture").href, $("pdf").href] = [`${path}.png`, `${path}.pdf`];
  if (next) new Image().src = `${next}.png`;
}

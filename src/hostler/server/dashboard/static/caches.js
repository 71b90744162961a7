// Draws each cache: how full it is, and its size and hit rate by repository.

import { meter } from "./chart.js";
import { $, h, show } from "./dom.js";
import { bytes, dayOf, minuteOf, number, percent, plain } from "./format.js";

const SHOWN = 15;
const size = (count) => (count > 0 && count < 2 ** 20 ? "<1 MB" : bytes(count));
const hitRate = ({ hits, misses }) => (hits + misses ? percent(hits, hits + misses) : "–");

function row(use) {
  return h("tr", { "data-key": `${use.server} ${use.repo}` },
    h("th", { scope: "row", title: plain(use.server) }, plain(use.repo)),
    h("td.count", { title: `${number(use.hits)} of ${number(use.hits + use.misses)} lookups` }, hitRate(use)),
    h("td.count.soft.moved", null, size(use.saved)),
    h("td.count.soft.moved", null, size(use.restored)),
    h("td.count", null, size(use.size)));
}

function drawCache(cache) {
  const rest = cache.repos.length - SHOWN;
  return h("section.card", { "data-key": cache.name, "aria-label": `Cache ${cache.name}` },
    h("div.bar", null, h("h2", null, `Cache ${cache.name}`),
      h("span.soft", null, cache.serving ? `${size(cache.size)} of ${bytes(cache.max_size)}` : "Not serving")),
    meter([["busy", cache.size]], cache.max_size),
    cache.repos.length
      ? h("table", null,
        h("thead", null, h("tr", null, h("th", null, "Repository"), h("th.count", null, "Hits"),
          h("th.count.moved", null, "Saved"), h("th.count.moved", null, "Restored"), h("th.count", null, "Size"))),
        h("tbody", null, cache.repos.slice(0, SHOWN).map(row)))
      : h("p.empty", null, "No job has used it yet."),
    cache.repos.length > 0 && h("p.soft", null, `Hits and transfers are since ${dayOf(cache.since)}, ${minuteOf(cache.since)}. `,
      rest > 0 && [h("code", null, "hostler cache"), ` lists ${number(rest)} more.`]));
}

export function drawCaches(caches) {
  $("caches").hidden = !caches.length;
  show($("caches"), caches.map(drawCache));
}

// Pauses, resumes, drains and removes, each after a confirmation.

import { Refusal, post } from "./api.js";
import { $, h, show } from "./dom.js";
import { counted, plain } from "./format.js";

const EFFECTS = {
  pool: {
    Pause: "It starts nothing new. Its machines stay, and running jobs finish.",
    Resume: "It takes new work again.",
    Drain: "It starts nothing new, and each of its machines is deleted once its job has finished. It stays paused until it is resumed.",
  },
  machine: {
    Drain: "It takes no new job, and is deleted once its jobs have finished.",
    Remove: "It is deleted now. hostler refuses if it has a job or a lease.",
  },
};
const VERBS_BY_MODE = { active: ["Pause", "Drain"], paused: ["Resume", "Drain"], draining: ["Resume"] };
const LEFT = ["deleting", "gone"];

function buttons(present, verbs, pool, machine = "") {
  return present.operator !== null && h("span.operations", null, verbs.map((verb) =>
    h("button.plain", {
      "data-verb": verb, "data-pool": pool, "data-machine": machine,
      "aria-label": `${verb} ${machine ? `machine ${machine}` : `pool ${pool}`}`,
    }, verb)));
}

export function poolButtons(present, name) {
  const mode = present.pools.find((pool) => pool.name === name)?.mode;
  return buttons(present, VERBS_BY_MODE[mode] ?? [], name);
}

export const machineButtons = (present, { id, pool, state }) =>
  pool !== "" && !LEFT.includes(state) && buttons(present, ["Drain", "Remove"], pool, id);

// Makes every such button ask first. `changed` is called after each operation.
export function listenForOperations(changed) {
  let asked = null;
  document.addEventListener("click", (event) => {
    show($("done")); // the last outcome stays until the next click
    const button = event.target.closest("button[data-verb]");
    if (!button) return;
    const { verb, pool, machine } = (asked = { ...button.dataset });
    show($("question"), `${verb} ${plain(machine ? `machine ${machine}` : `pool ${pool}`)}?`);
    show($("effect"), EFFECTS[machine ? "machine" : "pool"][verb]);
    show($("objection"));
    show($("go"), verb);
    $("go").disabled = false;
    $("confirm").showModal();
  });
  $("go").addEventListener("click", async () => {
    const { verb, pool, machine } = asked;
    const path = ["pools", pool, ...(machine ? ["machines", machine] : []), verb.toLowerCase()];
    $("go").disabled = true;
    try {
      const { mode, busy } = await post(path.map(encodeURIComponent).join("/"));
      $("confirm").close();
      show($("done"), machine ? `Machine ${machine} is being removed.` : `Pool ${pool} is ${mode}.`,
        busy > 0 && ` It waits for ${counted(busy, "job")} to finish.`);
    } catch (error) {
      $("go").disabled = false;
      show($("objection"), error instanceof Refusal ? `hostler refuses: ${plain(error.message)}.` : "hostler does not answer.");
    }
    changed();
  });
}

// Shows the phases of steps, and what the GPU did during each.

// Returns the row and the index of a step among the listed instances, if it is there.
function listedStep({ pid, clock, at_ns, latency_ns }) {
  const isSame = (one) => one.step !== undefined && one.pid === pid && one.clock === clock && one.at_ns === at_ns && one.latency_ns === latency_ns;
  const row = report.instances.shown.slice(0, rows.length).findIndex((instances) => instances.some(isSame));
  return row >= 0 && { row, instance: instancesOf(row).findIndex(isSame) };
}

function stepTable(steps, title, value, show) {
  const all = report.steps.shown;
  const longest_ns = Math.max(...steps.map((step) => step.latency_ns));
  const isSplit = (key) => new Set(all.map((step) => step[key])).size > 1;
  const compiled = ({ name, ns, reason }) => `${name}, ${duration(ns)}${reason ? `: ${reason}` : ""}`;
  const columns = [
    { ...nameColumn(value, show), title, class: "step" },
    figureColumn("rank", (step) => (isSplit("rank") ? step.rank : undefined), String),
    figureColumn("pid", (step) => (isSplit("pid") && !isSplit("rank") ? step.pid : undefined), String),
    figureColumn("at", (step) => step.at_ns, moment),
    figureColumn("latency", (step) => step.latency_ns),
    partsColumn("on the host", (step) => step.phases_ns, () => longest_ns),
    partsColumn("on the GPU", (step) => step.gpu_ns, () => longest_ns),
    textColumn("bound", (step) => step.bound),
    textColumn("compiled", (step) => step.compilations?.map(compiled).join("; ") || undefined),
  ];
  return new Table(columns, steps, "latency", 6).node;
}

function stepsSection() {
  const all = report.steps.shown;
  if (!all.some((step) => step.phases_ns || step.gpu_ns)) return null;
  const [means, steps] = [all.filter((step) => step.mean_of), all.filter((step) => !step.mean_of)];
  const showStep = (stepNumber, step) => {
    const text = `${stepNumber}${step.cut_short ? " (cut short)" : ""}`;
    const listed = listedStep(step);
    return listed ? chooser(listed, {}, text) : text;
  };
  return section(
    "steps",
    "Steps",
    partsLegend([...all.map((step) => step.phases_ns), ...all.map((step) => step.gpu_ns)]),
    means.length > 0 && html("div", { class: "means" }, stepTable(means, "mean of", (step) => step.mean_of, (count) => counted(count, "step"))),
    html("div", { class: "each" }, stepTable(steps, "step", (step) => step.step, showStep)),
    note(
      "Time that nothing marks as a phase counts as other. ",
      all.some((step) => step.gpu_ns) && "Communication and copies count only where no compute hides them.",
    ),
    cutNote({ shown: steps, count: report.step_count }, "steps", "They are the slowest; the means are of all."),
  );
}

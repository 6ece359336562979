// The callbacks that run in the browser. Spans are in seconds since the run began.
window.dash_clientside = Object.assign(window.dash_clientside ?? {}, {
  telemetry: {
    navigate(search) {
      const query = new URLSearchParams(search ?? "");
      const page = query.has("run") ? null : (query.get("page") ?? "runs");
      document.title = `${query.get("run") ?? page} · telemetry`;
      return ["runs", "compare", "cluster", "report"].map((name) => (name === page ? "current" : ""));
    },

    // Returns the span, and what its two fields are to show.
    zoom(start, end) {
      const { callback_context, no_update } = window.dash_clientside;
      const { prop_id, value } = callback_context.triggered[0] ?? { prop_id: "" };
      const whole = [null, "", ""];
      if (prop_id.startsWith("whole.")) return whole;
      if (prop_id.startsWith("span-")) {
        const span = [Number(start || 0), Number(end || Number.MAX_SAFE_INTEGER)];
        return [span[0] < span[1] && (start || end) ? span : null, no_update, no_update];
      }
      const changed = (ending) =>
        Object.entries(value ?? {}).find(([key]) => key.replace(/^xaxis\d*/, "") === ending)?.[1];
      if (changed(".autorange")) return whole;
      const span = changed(".range") ?? [changed(".range[0]"), changed(".range[1]")];
      if (span.includes(undefined)) return [no_update, no_update, no_update];
      return [span, ...span.map((edge) => Math.max(edge, 0).toFixed(1))];
    },

    openNode(click, figure) {
      const { meta, y } = figure.data[0];
      const node = meta[y.indexOf(click?.points[0].y)];
      if (node === undefined) return window.dash_clientside.no_update;
      document.getElementById("timeline-card").scrollIntoView();
      return node;
    },
  },
});

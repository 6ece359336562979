// The callbacks that run in the browser. Spans are in seconds since the run began.
(() => {
  const DOUBLE_CLICK_MILLISECONDS = 400; // As in the figures' settings.
  let written = null; // The address that a control wrote last, and which the page shows.
  let typedName = null; // The choice that the newest entry of the history was typed into.
  let zooms = 0;

  const telemetry = {
    navigate(search) {
      const query = new URLSearchParams(search ?? "");
      const page = query.has("run") ? null : (query.get("page") ?? "runs");
      document.title = `${query.get("run") ?? page} · telemetry`;
      return ["runs", "compare", "cluster", "report"].map((name) => (name === page ? "current" : ""));
    },

    // Returns the address for which to build a page, unless the page's own controls wrote it.
    toOpen(search) {
      if (location.search === written) return window.dash_clientside.no_update;
      written = typedName = null;
      return search ?? "";
    },

    // `defaults` has each choice's name and default. A link may follow their `values`.
    writeAddress(defaults, values) {
      if (document.querySelector("#page[data-dash-is-loading]")) return; // Its page is leaving.
      const query = new URLSearchParams(location.search);
      const changed = [];
      defaults.forEach(([name, fallback], place) => {
        const value = String(values[place] ?? fallback);
        if (value !== (query.get(name) ?? fallback)) changed.push(name);
        if (value === fallback) query.delete(name);
        else query.set(name, value);
      });
      if (!changed.length) return;
      new URLSearchParams(values[defaults.length]).forEach((value, name) => query.set(name, value));
      // Each word that is typed is one entry of the history, and not each of its letters.
      const typed = document.activeElement?.matches("#search, #node-search, #if-nodes") ? changed[0] : null;
      written = `?${String(query) || "page=runs"}`;
      history[typed && typed === typedName ? "replaceState" : "pushState"]({}, "", written);
      typedName = typed;
      window.dispatchEvent(new CustomEvent("_dashprivate_pushstate")); // Tells dcc.Location.
    },

    // Returns the list's page. A new search, filter or order starts at the first.
    turnPage(...values) {
      const { callback_context, no_update } = window.dash_clientside;
      const [asked, shown] = values.slice(-2);
      const turn = { previous: -1, next: 1 }[callback_context.triggered_id];
      if (!turn) return callback_context.triggered_id ? "1" : no_update;
      return String(Math.max(Math.min(parseInt(asked) || 1, shown.pages) + turn, 1));
    },

    // Returns from and to. Each chart's event is then cleared, or the same one would not fire again.
    zoom(_, ...events) {
      const { callback_context, no_update } = window.dash_clientside;
      const cleared = events.map((event) => (event ? null : no_update));
      const changes = callback_context.triggered.flatMap(({ value }) => Object.entries(value ?? {}));
      const changed = (ending) => changes.find(([key]) => key.replace(/^xaxis\d*/, "") === ending)?.[1];
      const span = changed(".range") ?? [changed(".range[0]"), changed(".range[1]")];
      const isWhole = callback_context.triggered_id === "whole" || changed(".autorange");
      if (!isWhole && span.includes(undefined)) return [no_update, no_update, ...cleared];
      zooms += 1;
      if (isWhole) return ["", "", ...cleared];
      const digits = Math.min(Math.max(Math.ceil(-Math.log10((span[1] - span[0]) / 100)), 0), 6);
      return [...span.map((edge) => Math.max(edge, 0).toFixed(digits)), ...cleared];
    },

    // Chooses the node of the row that was clicked, unless that was half of a double-click.
    openNode(click, figure) {
      const { no_update, set_props } = window.dash_clientside;
      if (!click) return no_update;
      const { meta, y } = figure.data[0];
      const row = click.points?.[0]?.y ?? click.yvals?.[0];
      const node = meta[typeof row === "number" ? Math.round(row) : y.indexOf(row)];
      const before = zooms;
      setTimeout(() => {
        const card = document.getElementById("timeline-card");
        if (node === undefined || zooms !== before || !card) return;
        card.scrollIntoView();
        set_props("node", { value: node });
      }, DOUBLE_CLICK_MILLISECONDS);
      return null;
    },
  };
  window.dash_clientside = Object.assign(window.dash_clientside ?? {}, { telemetry });
})();

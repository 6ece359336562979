// Says when the dashboard's server stops answering, and holds Dash's requests until it is back.
(() => {
  const CHECK_MILLISECONDS = 2000;
  const SILENT_MILLISECONDS = 10000;
  const GATEWAY_ERRORS = [502, 503, 504]; // A proxy's, when the server behind it is gone.
  const send = window.fetch.bind(window);
  const held = new Map(); // By a callback's outputs, what resumes its newest request.
  let heardAt = Date.now();
  let isLost = false;

  const banner = Object.assign(document.createElement("p"), { id: "connection", hidden: true });
  const alert = Object.assign(document.createElement("b"), { role: "alert" });
  const age = document.createElement("span");
  banner.append(alert, age);
  document.body.prepend(banner);

  function duration(seconds) {
    if (seconds < 120) return `${seconds} s`;
    const minutes = Math.round(seconds / 60);
    return minutes < 60 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
  }

  function setLost(lost) {
    if (lost !== isLost) alert.textContent = lost ? "The connection to the dashboard is lost." : "";
    isLost = lost;
    banner.hidden = !lost;
    document.documentElement.classList.toggle("disconnected", lost);
    if (lost) {
      const since = duration(Math.round((Date.now() - heardAt) / 1000));
      age.textContent = ` It last answered ${since} ago. Trying again…`;
      return;
    }
    heardAt = Date.now();
    held.forEach((resume) => resume(true));
    held.clear();
  }

  async function check() {
    const options = { cache: "no-store", signal: AbortSignal.timeout(SILENT_MILLISECONDS) };
    const answer = await send("_alive", options).catch(() => null);
    setLost(answer?.status !== 204);
    setTimeout(check, CHECK_MILLISECONDS);
  }

  // Resolves to true when the server is back, or to false if a newer request takes its place.
  function hold(outputs) {
    held.get(outputs)?.(false);
    return new Promise((resume) => held.set(outputs, resume));
  }

  // Callbacks only read, so one that failed can be sent again.
  window.fetch = async (url, options) => {
    if (!String(url).includes("_dash-update-component")) return send(url, options);
    for (;;) {
      if (isLost && !(await hold(JSON.parse(options.body).output))) {
        return new Response(null, { status: 204 }); // To Dash, this means "no update".
      }
      const answer = await send(url, options).catch(() => null);
      if (answer && !GATEWAY_ERRORS.includes(answer.status)) return answer;
      setLost(true);
    }
  };

  setTimeout(check, CHECK_MILLISECONDS);
})();

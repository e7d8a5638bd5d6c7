// Figures as people read them. One that is not known is a dash.

const known = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = known((value) => value.toLocaleString("en"));
export const amount = known((value) => short.format(value < 100 ? Math.round(value * 10) / 10 : value));
export const share = known((value) => `${(value * 100).toFixed(1)}%`);

export const time = known((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 1e-3) return `${short.format(seconds * 1e6)} µs`;
  if (seconds < 1) return `${short.format(seconds * 1e3)} ms`;
  if (seconds < 120) return `${short.format(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
});

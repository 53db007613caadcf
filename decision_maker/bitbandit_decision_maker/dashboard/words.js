// Numbers as people read them.

export const count = (number) => Math.round(number).toLocaleString("en");

export const counted = (number, noun) =>
  `${number.toLocaleString("en", { maximumFractionDigits: 3 })} ${noun}${number === 1 ? "" : "s"}`;

// Three digits, and always the first decimal, so that 1004.5 is not shown as 1000.
export function brief(number, leastDigits = 3) {
  const wholeDigits = Math.floor(Math.log10(Math.abs(number))) + 1;
  return String(Number(number.toPrecision(Math.min(15, Math.max(leastDigits, wholeDigits + 1)))));
}

export const signed = (number) => (number > 0 ? "+" : "") + brief(number);

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(100 * share)}%`);

export function clockTime(epochSeconds) {
  const time = new Date(1000 * epochSeconds);
  return time.toDateString() === new Date().toDateString() ? time.toLocaleTimeString() : time.toLocaleString();
}

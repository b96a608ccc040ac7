// DOM helpers that the other scripts share.
export const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

const TOAST_DURATION_MS = 8000;
const toast = document.getElementById("live-status");
let toastTimer;

// Shows `text` in the status toast, if the page has one, for TOAST_DURATION_MS.
export function showToast(text) {
  if (!toast) return;
  toast.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), TOAST_DURATION_MS);
}
showToast(toast?.textContent);

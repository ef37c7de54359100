// Uploads the selected files, concatenated and split into equal chunks. Requests run concurrently and are retried.

const CONCURRENT_REQUEST_COUNT = 3;
const RETRY_DELAYS_SECONDS = [1, 2, 4, 8, 15, 30, 30, 30];

const form = document.querySelector("#upload");
/** Keyed by path, so that several directories can be selected one after another. */
const selectedFiles = new Map();
let pathCollisionCount = 0;

class UploadError extends Error {
  /** `headings` lists the manifest's headings, if one of its columns was not recognised. */
  constructor(message, headings) {
    super(message);
    this.headings = headings;
  }
}

const formatBytes = (bytes) => (bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);
const getTotalBytes = () => [...selectedFiles.values()].reduce((sum, file) => sum + file.size, 0);
const getCsrfHeader = () => ({ "X-CSRFToken": form.elements.csrfmiddlewaretoken.value });
const confirmUnload = (event) => event.preventDefault();

function renderSelection() {
  const countText = `${selectedFiles.size.toLocaleString("en")} ${selectedFiles.size === 1 ? "file" : "files"}`;
  const summary = `${countText}, ${formatBytes(getTotalBytes())}`;
  form.elements.chosen.value = selectedFiles.size ? summary : "Nothing is chosen yet.";
  form.elements.send.disabled = form.querySelector("[type=reset]").hidden = !selectedFiles.size;
}

function showError(message) {
  const alert = form.querySelector("[role=alert]");
  alert.textContent = message;
  alert.hidden = !message;
}

/** Offers `headings` for each role of the manifest, keeping earlier choices. An empty list hides the chooser. */
function showColumnChooser(headings) {
  const chooser = form.querySelector("#manifest-columns");
  chooser.hidden = !headings.length;
  for (const select of chooser.querySelectorAll("select")) {
    const options = headings.map((heading) => new Option(heading, heading, false, heading === select.value));
    select.replaceChildren(new Option("Automatic", ""), ...options);
  }
}

/** Adds `files` to the selection, under a numbered directory if a path collides: every disc's root is named DICOM. */
function addFiles(files) {
  const isDifferent = (file, other) => other && (file.size !== other.size || file.lastModified !== other.lastModified);
  const hasCollision = files.some(([path, file]) => isDifferent(file, selectedFiles.get(path)));
  const prefix = hasCollision ? `${++pathCollisionCount + 1}/` : "";
  for (const [path, file] of files) selectedFiles.set(prefix + path, file);
}

/** Resolves to a [path, file] pair for each file under `entry`, a dropped file or directory. */
async function listFiles(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((...callbacks) => entry.file(...callbacks))]];
  const reader = entry.createReader();
  const files = [];
  // `readEntries` returns at most 100 entries per call, and none after the last.
  while (true) {
    const entries = await new Promise((...callbacks) => reader.readEntries(...callbacks));
    if (entries.length === 0) return files.flat(2);
    files.push(await Promise.all(entries.map(listFiles)));
  }
}

/** Yields blobs of `size` bytes that reference the files. Copies would accumulate faster than garbage collection. */
function* iterateChunks(size) {
  let parts = [];
  let remainingBytes = size;
  for (const file of selectedFiles.values()) {
    for (let start = 0; start < file.size; ) {
      const length = Math.min(remainingBytes, file.size - start);
      parts.push(file.slice(start, start + length));
      start += length;
      remainingBytes -= length;
      if (!remainingBytes) {
        yield new Blob(parts);
        [parts, remainingBytes] = [[], size];
      }
    }
  }
  if (parts.length) yield new Blob(parts);
}

async function postWithRetries(url, body, signal) {
  const headers = getCsrfHeader();
  for (const delaySeconds of RETRY_DELAYS_SECONDS) {
    const response = await fetch(url, { method: "POST", body, headers, signal, redirect: "manual" }).catch(() => null);
    signal.throwIfAborted();
    if (response?.ok) return response.json();
    if (response?.status === 400) {
      const { error, headings } = await response.json();
      throw new UploadError(error, headings);
    }
    if (response?.status === 413) throw new UploadError("A proxy in front of the server refuses requests of 8 MB.");
    if (response && response.status < 500) throw new UploadError("You are no longer logged in. Reload the page.");
    if (body instanceof Blob) {
      await body.arrayBuffer().catch(() => {
        throw new UploadError("A file could not be read: it may have been moved or changed. Choose the files again.");
      });
    }
    form.elements.sent.value = "The server does not answer. Trying again…";
    await new Promise((resolve) => {
      setTimeout(resolve, 1000 * delaySeconds);
      signal.addEventListener("abort", resolve);
    });
  }
  throw new UploadError("The server could not be reached. Nothing was imported.");
}

async function sendChunks({ address: url, chunk_bytes }, signal) {
  const totalBytes = getTotalBytes();
  const queue = iterateChunks(chunk_bytes);
  let chunkIndex = 0;
  let sentBytes = 0;
  const drainQueue = async () => {
    for (const chunk of queue) {
      await postWithRetries(`${url}chunks/${chunkIndex++}/`, chunk, signal);
      sentBytes += chunk.size;
      form.querySelector("progress").value = sentBytes / totalBytes;
      form.elements.sent.value = `${formatBytes(sentBytes)} of ${formatBytes(totalBytes)}`;
    }
  };
  await Promise.all(Array.from({ length: CONCURRENT_REQUEST_COUNT }, drainQueue));
  const options = new URLSearchParams(form.elements.unsorted.checked ? "unsorted=on" : "");
  await postWithRetries(`${url}finish/`, options, signal);
}

function setUploading(isUploading) {
  form.querySelector("fieldset").disabled = isUploading;
  form.querySelector("#sending").hidden = !isUploading;
  form.querySelector("progress").value = 0;
  form.elements.sent.value = "";
  window[isUploading ? "addEventListener" : "removeEventListener"]("beforeunload", confirmUnload);
}

async function uploadFiles(event) {
  event.preventDefault();
  const formData = new FormData();
  formData.set("listing", new Blob([JSON.stringify([...selectedFiles].map(([path, file]) => [path, file.size]))]));
  for (const manifest of form.elements.manifest.files) formData.set("manifest", manifest);
  for (const select of form.querySelectorAll("#manifest-columns select")) formData.set(select.name, select.value);
  if (formData.has("manifest") && form.elements.unsorted.checked) {
    return showError("Scans are either listed in a manifest or paired, not both.");
  }
  const controller = new AbortController();
  form.elements.cancel.onclick = () => controller.abort();
  showError("");
  setUploading(true);
  let batch;
  try {
    batch = await postWithRetries(form.action, formData, controller.signal);
    addEventListener("pagehide", () => discardImport(batch, { keepalive: true }), { signal: controller.signal });
    await sendChunks(batch, controller.signal);
    setUploading(false);
    location.assign(batch.address);
  } catch (error) {
    setUploading(false);
    const message = error instanceof UploadError ? error.message : "The upload failed. Try again.";
    if (!controller.signal.aborted) showError(message);
    if (batch) discardImport(batch);
    else if (error.headings) showColumnChooser(error.headings);
    // Browsers cannot read a selected file after it has been modified, so the manifest must be selected again.
    else form.elements.manifest.value = "";
  } finally {
    controller.abort();
  }
}

function discardImport({ address: url }, options = {}) {
  // If this request fails, the server discards the upload after its idle timeout.
  fetch(`${url}discard/`, { method: "POST", headers: getCsrfHeader(), ...options }).catch(() => {});
}

if (form) {
  const dropZone = form.querySelector(".drop");
  dropZone.addEventListener("change", ({ target }) => {
    addFiles([...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
    target.value = "";
    renderSelection();
  });
  dropZone.addEventListener("dragover", (event) => {
    event.preventDefault();
    dropZone.classList.add("over");
  });
  dropZone.addEventListener("dragleave", () => dropZone.classList.remove("over"));
  dropZone.addEventListener("drop", async (event) => {
    event.preventDefault();
    dropZone.classList.remove("over");
    if (form.querySelector("fieldset").disabled) return;
    const entries = [...event.dataTransfer.items].map((item) => item.webkitGetAsEntry()).filter(Boolean);
    try {
      (await Promise.all(entries.map(listFiles))).forEach(addFiles);
    } catch {
      showError("Some of what was dropped could not be read, so none of it was added.");
    }
    renderSelection();
  });
  form.addEventListener("reset", (event) => {
    event.preventDefault();
    selectedFiles.clear();
    renderSelection();
  });
  form.elements.manifest.addEventListener("change", () => showColumnChooser([]));
  form.addEventListener("submit", uploadFiles);
}

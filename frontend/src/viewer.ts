import "./viewer.css";
import { getElementById } from "./dom";
import { renderKeyList } from "./keyboard/key-list";
import { showOverlay } from "./messages";
import { ReadController } from "./read-controller";

function hasStorage(): boolean {
  try {
    return localStorage !== null;
  } catch {
    return false;
  }
}

renderKeyList();
if (hasStorage()) new ReadController(JSON.parse(getElementById("read").textContent));
else showOverlay("This browser blocks local storage, where answers wait until they are saved. Allow it for this site.");

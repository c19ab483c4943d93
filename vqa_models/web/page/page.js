// The entry point: gives each view to the router.
import { askView } from "./ask.js";
import { conceptsView } from "./concepts.js";
import { start } from "./router.js";
import { wikipediaView } from "./wikipedia.js";

start({ ask: askView, concepts: conceptsView, wikipedia: wikipediaView });

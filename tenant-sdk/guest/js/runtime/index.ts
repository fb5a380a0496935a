// The runtime of a JavaScript function. It is evaluated before the project's own bundle, so that its changes to the
// globals are in place when that loads.

import { mapStacks } from "./errors.ts";
import { repairHmacKeys } from "./hmac.ts";
import { guardBuild } from "./phase.ts";
import { repairResponse } from "./responses.ts";
import { completeStreams } from "./streams.ts";

mapStacks();
repairHmacKeys();
guardBuild();
repairResponse();
completeStreams();

export { serve } from "./serve.ts";

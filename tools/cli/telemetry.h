// What streaming and look-ahead have counted, for scripts and for people.
#pragma once

#include "lathe/telemetry.h"
#include "tools/cli/console.h"

namespace lathe::cli {

// An object with `experts` and `pilot`, each only where it is in use.
Json TelemetryAsJson(const Telemetry& telemetry);
// A row for each of these likewise.
Table TelemetryAsTable(const Telemetry& telemetry);

}  // namespace lathe::cli

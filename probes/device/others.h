/* Other profilers in the same process. */
#pragma once

/* Has `before` run whenever a loaded library that links to CUPTI is about to take it over. */
void watch_other_profilers(void (*before)(void));

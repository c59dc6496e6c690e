/* Collecting CUPTI's activity records into the ring. All of it is for one thread to call. */
#pragma once
#include "ring.h"

/* Each of these two returns STATE_COLLECTING, or why it cannot be. */
enum state activity_load(struct header *header);
enum state activity_start(struct header *header);
void activity_flush(void);
/* Hands over the last records, and leaves CUPTI's settings as they were found. Work that has
 * not finished counts as lost if the recording goes on. */
void activity_stop(int recording_goes_on);

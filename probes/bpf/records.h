/* Everything that the kernel side and Python both touch.
 *
 * tracer/capture/abi.py parses this file, so keep to its subset of C: integer #defines, enums
 * without explicit values, and structs of one field a line with no implicit padding. */
#pragma once

#define MAX_PROCESSES 256
#define MAX_FUNCTIONS 16384
#define MAX_READERS 2048
#define MAX_STEPS 56
#define MAX_DEPTH 128
/* Intervals nest less deep than calls, so that Python recursion leaves room for operators. */
#define MAX_INTERVAL_DEPTH 96
#define MAX_FRAMES 256
#define SCOPE_MARKS 15
#define SCOPE_CODES 4
#define MAX_WALK 320 /* frames, and the shims between them */
#define MAX_SAMPLED_THREADS 512
#define MAX_FIELD 512
#define MAX_FIELDS_SIZE 1024
#define MAX_BACKTRACE 32768 /* bytes of native stack */
#define MAX_CODE_TEXT 4096
#define MAX_LINE_TABLE 16384
#define SCRATCH_BUFFERS 64
#define SCRATCH_SIZE 94208
/* A handler that seems to take longer was preempted, which is no cost of ours. */
#define MAX_HANDLER_NS 200000
/* The tracer is taken for stopped or starved when it has given no sign for this long. */
#define WATCHDOG_NS 3000000000
#define FAULT_SAMPLE_BYTES 262144 /* of the pages in this many bytes, the first is sampled */
#define SAMPLE_PERIOD_NS 10101010 /* unless the budget calls for a longer one */

/* A link's cookie plus the instruction pointer is (slot, file, address in the file). */
#define SLOT_SHIFT 56
#define PARITY_SHIFT 55 /* see on_count and on_step */
#define FILE_SHIFT 40
#define NO_SLOT 0xffff

/* Stack keys that name no stack record. */
#define STACK_NONE 0
#define STACK_UNKNOWN 1

enum map {
	MAP_CONTROL,
	MAP_PROCESSES,
	MAP_FAMILY,
	MAP_SITES,
	MAP_READERS,
	MAP_THREADS,
	MAP_OFF_CPU,
	MAP_SEEN,
	MAP_CODES,
	MAP_ORIGINS,
	MAP_RANGES,
	MAP_CALL_COUNTERS,
	MAP_SCRATCH,
	MAP_SPANS,
	MAP_SAMPLES,
	MAP_DEFINITIONS,
	MAP_EVENTS,
	MAP_ALARMS,
	MAP_MEMORY,
};

enum counter {
	COUNTER_THREADS_UNTRACKED,
	COUNTER_SPANS_TOO_DEEP,
	COUNTER_STACKS_CUT,
	COUNTER_STACKS_UNREADABLE,
	COUNTER_DEFINITIONS_LOST,
	COUNTER_SAMPLES_LOST,
	COUNTER_SAMPLES_SKIPPED,
	COUNTER_CHILDREN_UNTRACKED,
	COUNTER_CALLS_UNCOUNTED,
	COUNTER_EVENTS_LOST,
	COUNTER_ALLOCATIONS_LOST,
	COUNTERS,
};

/* Probes go in and out by tier, and each tier has its own allowance. */
enum tier {
	TIER_CALLS,   /* operators and other hot calls: in windows, unless the job fits the budget */
	TIER_RARE,    /* errors, compiles, names that are learnt: in while they are cheap */
	TIER_CODE,    /* the death of code objects */
	TIER_LOADER,  /* holds a process while its new library is probed */
	TIER_DISCOVERY,  /* entries of the calls not seen yet */
	TIER_OFF_CPU, /* the stack of a thread that leaves the CPU */
	TIER_CALL_COUNTERS, /* functions that are only counted */
	TIER_STEPS, /* the markers of steps */
	TIER_FAULTS, /* page faults, while the process grows */
	TIER_FREQUENT, /* GC, imports, gloo: in while they are cheap, and paused without the rare ones */
	TIER_CLOCKS, /* each thread's own perf events, which slow its every context switch */
	TIERS,
};

struct allowance {
	u64 epoch; /* odd while armed; disarmed probes are charged but record nothing */
	u64 spent_ns;
	u64 decoding_ns; /* the part of it that is the tracer's time, and not the probes' */
	u64 limit_ns;
	u64 disarmed_ns;
};

/* Offsets as in tracer/arch/cpython_layout.py; -1 where a version has no such field. */
struct python {
	u64 runtime_start; /* 0: there is no interpreter that we can read */
	u64 runtime_end;
	/* The end of the name of a method whose `self` tells stacks apart, and its code once seen. */
	u64 scope_marks[SCOPE_MARKS]; /* hashes of the ends of their methods' names and files */
	u64 scope_codes[SCOPE_CODES]; /* the code objects last found to have those */
	u64 scopes_found;
	/* Where a thread keeps its state: under a pthread key, or at this offset from its library's
	 * thread-local variables, or else from the thread pointer. */
	s32 state_in_key;
	s32 state_in_library;
	s32 state_offset;
	s32 thread_id;
	s32 thread_frame;
	s32 cframe_frame;
	s32 frame_size;
	s32 frame_previous;
	s32 frame_code;
	s32 frame_instruction;
	s32 frame_copy;
	s32 frame_owner;
	s32 shim_owner;
	s32 code_filename;
	s32 code_name;
	s32 code_first_line;
	s32 code_line_table;
	s32 code_instructions;
	s32 code_copies;
	s32 copies_entries;
	s32 bytes_size;
	s32 bytes_data;
	s32 unicode_length;
	s32 unicode_state;
	s32 unicode_shift;
	s32 ascii_data;
	s32 compact_data;
	s32 frame_locals;
	s32 object_type;
	s32 object_dict;
	s32 type_flags;
	s32 dict_keys; /* its values follow */
	s32 keys_entry_count;
	/* As in tracer/target/cpython/stamps.py. */
	s32 witness_index;
	s32 witness_value;
	s32 witness_entry;
	s32 keys_index_size;
	s32 keys_index_is_log2;
	s32 takes_stamps;
	u32 scope_epoch; /* counts changes of `scope_marks` */
};

/* A window of whole steps. The supervisor makes it ready, and `on_step` does the rest. */
enum step_window {
	WINDOW_NONE,
	WINDOW_READY, /* its probes are in, and the next boundary that the job wants arms them */
	WINDOW_OPEN,
	WINDOW_WHOLE,   /* it was closed at a boundary */
	WINDOW_SPOILED, /* a function that it has no probe on was called */
};

/* What the tracer says of a marker's function, of a label, and of a label on a stack. */
enum verdict {
	VERDICT_UNREAD,
	VERDICT_IGNORED,
	VERDICT_BOUNDARY,
};

/* The ranks on this host that trace the same steps. A round is one boundary on all of them. */
struct job {
	u64 round;
	u64 round_ns;
	u64 skew_ns; /* a rank that comes later than this is at the next boundary */
	u64 open_after_ns; /* 0: no window is due */
	u64 window_steps;
	u64 until_round; /* the steps that begin before it are to be traced */
};

struct process {
	u64 task; /* the leader's task_struct; 0 once it has exited or called exec */
	u64 salt; /* differs between any two occupants of a slot */
	u32 pid;
	u32 kernel_pid;
	u64 state_slot; /* from the thread pointer to that of the Python thread state, once found */
	u64 code_epoch; /* counts deaths of described code objects */
	u64 label_epoch; /* counts the calls after which the same fields may mean something else */
	u64 lessons_lost; /* readings of silent calls that found no room */
	u64 code_pages; /* the size of the executable mappings when last held */
	u64 lost;
	u64 lost_from_ns;
	u64 lost_until_ns;
	u64 samples;
	u64 sampling_ns;
	u64 ticks;
	u64 ticking_ns;
	u64 switches; /* of the threads that the last tick saw */
	u64 sample_period_ns; /* this and the next four are the supervisor's */
	u64 overhead_ns;
	u64 traced_cost_ns;
	u64 is_complete; /* all the calls are in, not just those that it has used */
	u64 counter_parity;
	u64 contention_ns; /* the part of `overhead_ns` that our own CPU time took from it */
	u64 shares_our_cpu;
	u64 opens_mid_call; /* a thread may have been inside a call when the calls were last armed */
	/* Of steps; see steps.bpf.c. The first four are the tracer's. */
	u64 marker_salt;
	u64 step_ns; /* a typical one; 0 while no marker is chosen */
	u64 step_overlap;
	u64 wants_cue; /* a boundary counts only if there has been a cue since the last */
	u64 cues;
	u64 cues_at_boundary;
	u64 boundary_ns;
	u64 marks_lost;
	u64 marker_hit_ns;
	u64 job; /* its index in `control` */
	u64 round;
	u64 window;
	u64 window_opened_ns;
	u64 spent_at_opening_ns;
	/* Of memory; see memory.bpf.c. The first four are the tracer's. */
	u64 is_growing;
	u64 gpu; /* the one whose allocator's totals are read at each step, from these addresses */
	u64 gpu_allocated_at;
	u64 gpu_reserved_at;
	u64 allocations_lost;
	u64 faults_lost;
	u64 killed_ns; /* when it died, if the kernel chose it for lack of memory */
	u64 wait_status; /* as wait(2) gives it, plus one; 0 until it has exited */
	u64 counters[COUNTERS]; /* its part of those in `control` */
	struct allowance tiers[TIERS];
	struct python python;
	u8 used[MAX_FUNCTIONS];
};

#define USED_CALLED 1
#define USED_TOO_HOT 2
#define FEW_CALLS 100 /* from one stack; so few never make a function too hot */

/* A parent can see its child stop, and some take that for Ctrl-Z: `su`, `script`, or a shell with
 * job control, which puts each job in a group of its own. So only some parents' children are held. */
enum overlooks {
	OVERLOOKS_NO_STOP,
	OVERLOOKS_STOPS_IN_GROUP,
	OVERLOOKS_ALL_STOPS,
};

/* A process that is traced or is about to be, by its kernel-wide pid. */
struct member {
	u32 pid;
	u32 slot;
	u8 follow; /* its children become members */
	u8 overlooks;
	u16 held;
};

enum action {
	ACTION_NONE,
	ACTION_CALL,
	ACTION_BEGIN,
	ACTION_END,
	ACTION_MOMENT,   /* a span of no length */
	ACTION_ANNOTATE, /* adds fields to the innermost span */
	ACTION_ORIGIN,   /* a later call with this key is linked to the innermost span */
	ACTION_COUNT,
	ACTION_CATCH,
	ACTION_FREE_CODE,
	ACTION_LOAD,
	ACTION_STEP_CUE,
	ACTION_ALLOCATION,
};

enum exit {
	EXIT_NONE,
	EXIT_CUT,    /* only the epilogue of `leaves` follows */
	EXIT_RETURN, /* a ret: it ends whichever calls began at this stack pointer */
	EXIT_TAIL,   /* a jump that we cannot follow */
};

#define ALWAYS 16 /* beside the processor's 16 condition codes */

#define SITE_STEPPED 1
#define SITE_OUTERMOST 2 /* the reader runs only for an outermost call */
#define SITE_LINKED 4
#define SITE_STOPS 8
#define SITE_BACKTRACE 16 /* for an annotation: only as far as the innermost span */
#define SITE_REVISES 32
#define SITE_IN_CALLER 64 /* at a call instruction or just after it, so no return address is pushed */
#define SITE_STATUS 128 /* an exit at which a result other than 0 means failure */

/* A span takes this many backtraces from sites of one rank, and none from a lower rank after. */
#define BACKTRACES_PER_RANK 4

#define COVERS_OPERATOR 1 /* what an operator covers, unless it names something */

struct site {
	u64 silent_key; /* a call whose reader gives this key has no span; 0: none */
	u64 rank;       /* of an annotation with a backtrace */
	u64 file_size;  /* a call that returns to an address below this is from the same file */
	u32 function;
	u32 leaves;
	u32 within; /* an annotation applies only to a call of this function; 0: to any */
	u16 reader; /* 0: none */
	u8 action;
	u8 exit;
	u8 condition;
	u8 tier;
	u8 span_flags;
	u8 flags;
	/* A call is silent if it is `part_of` what its caller `covers`. Both are numbers; 0: none. */
	u16 covers;
	u16 part_of;
};

/* A reader is a short program with one accumulator, run on the arguments at a site. */
enum op {
	OP_STOP,
	OP_REGISTER, /* accumulator = the register at this offset in pt_regs */
	OP_LOAD,     /* accumulator = the word at accumulator + operand */
	OP_ADD,      /* accumulator += operand */
	OP_IF,       /* accumulator = 0, unless the byte at accumulator + operand is set */
	OP_KEEP,     /* kept = accumulator * operand */
	OP_KEPT,     /* accumulator = kept */
	OP_OFFSET,   /* accumulator += kept */
	OP_KEY,      /* add the accumulator to the key of an interval or a link */
	OP_BYTES,    /* add a field: `operand` bytes at the accumulator */
	OP_UNTIL,    /* add a field: the bytes from the accumulator up to kept */
	OP_VECTOR,   /* add a field: a count, then up to `operand` words or else a pointer to more */
	OP_STRING,   /* add a field: the C string at the accumulator */
	OP_INTEGER,  /* add a field: the low `operand` bytes of the accumulator */
};

struct step {
	u32 op;
	s32 operand;
};

struct reader {
	struct step steps[MAX_STEPS];
};

enum status {
	STATUS_OK,
	STATUS_RAISED,
	STATUS_OPEN,
	STATUS_INFERRED,
	STATUS_DISARMED, /* its probes went out first; user space knows when */
};

#define SPAN_FIRST_ON_STACK 1
#define SPAN_INTERVAL 2
#define SPAN_HIDDEN 4
#define SPAN_TAIL_CALLS 8 /* the function may end in another's ret */
#define SPAN_RANGE 16 /* see ranges.h */
#define SPAN_OUTER 32 /* calls that this one makes are not outermost */
#define SPAN_SILENT 64 /* hidden from the start, but still a call that can be annotated */
#define SPAN_ORIGIN 128 /* later calls with its key are linked to it */

struct span {
	u64 id;
	u64 parent;
	u64 link;
	u64 link_stack;
	u64 start_ns;
	u64 end_ns;
	u64 children_ns;
	u64 stack;
	u64 label; /* the function's id, or the key of a fields record */
	u32 pid;
	u32 tid;
	u32 function;
	u8 depth;
	u8 status;
	u8 flags;
	u8 tier;
};

struct open_span {
	struct span span;
	u64 sp;  /* at entry; an interval takes that of the call around it */
	u64 key; /* an interval's handle */
	u64 position; /* the innermost Python frame and instruction, if calls from there are inside it */
	u64 kept; /* by the reader at its entry, for those of its annotations */
	u64 covers;
	u32 enclosing;  /* the level, from 1, of the nearest span below that is not hidden; 0: none */
	u32 backtraces; /* BACKTRACES_PER_RANK * the highest rank so far + those taken of that rank */
	u32 epoch;
	u32 call; /* the function of the innermost call, from this span outwards */
};

struct range {
	struct span span;
	u64 older; /* the keys of its neighbours among the open ranges of its thread; 0: none */
	u64 newer;
	/* While it is the newest, its thread's `covered_ns` when it became so. Else when that ended. */
	u64 mark_ns;
	u64 call;        /* the id of the span on the stack inside which it began; 0: none */
	u64 outer_range; /* the id of the range that was the newest then; 0: none */
	u32 call_level;
	u32 kernel_tid;
	u64 epoch;
};

/* What a call needs to know of its thread's newest range. All is 0 if there is none. */
struct newest_range {
	u64 key;
	u64 id;
	u64 epoch;
	u32 depth;
	u32 tier;
};

enum definition {
	DEFINES_CODE,
	DEFINES_STACK,
	DEFINES_FIELDS,
	DEFINES_THREAD,
	DEFINES_BACKTRACE,
	DEFINES_MARK, /* it defines nothing, but must come after what it names */
};

/* Then the fields: each a length and data, padded to 8 bytes. The length of one that could not be
 * read is negative: for a string the complement of its address, and otherwise all ones. */
struct fields_record {
	u32 type;
	u32 function;
	u64 key;
	u64 pid;
	u64 annotates; /* the label so far, or 0 */
	u64 backtrace; /* the key of a backtrace record, or 0 */
	u64 epoch; /* grows whenever a silent call may have gone unseen */
};

/* Then the stack, from the stack pointer up. */
struct backtrace_record {
	u32 type;
	u32 pid;
	u64 key;
	u64 registers[21];
};

struct mark_record {
	u32 type;
	u32 pid;
	u32 tid;
	u32 function;
	u64 time_ns;
	u64 label;
	u64 stack;
	u64 cues;
	u64 stretch; /* no mark was missed between two that have the same */
	u64 is_boundary;
	s64 anonymous_pages; /* with shared memory; 0 if unknown */
	s64 file_pages;
	s64 gpu;
	s64 gpu_allocated;
	s64 gpu_reserved; /* 0 if unknown */
};

/* An allocation, a free or, without an `allocator`, a page fault. */
struct memory_event {
	u64 time_ns;
	u64 address;
	s64 bytes; /* a free has 0, or its size negated */
	u64 allocated; /* these two are the allocator's totals, if it tells them */
	u64 reserved;
	u64 stack;
	u64 link_stack;
	u64 label; /* of the operator */
	u64 stretch; /* its tier's epoch, then 32 bits that count the events lost */
	u32 pid;
	u32 tid;
	u32 allocator; /* these two are functions */
	u32 operator;
	u16 device;
	u16 unused[3];
};

struct origin {
	u64 span;
	u64 stack;
};

struct call_count {
	u64 count;
	u64 stack;
	u32 pid;
	u32 function;
};

struct thread {
	u32 pid;
	u32 tid;
	u32 open_count;
	u32 skipped_intervals;
	u64 skipped_sp; /* of the outermost call that found no room */
	u64 covered_ns; /* the sum of the self times of the spans that have left the stack */
	u32 open_ranges;
	u32 keyless_ranges; /* begins less ends */
	struct newest_range range;
	u64 calls_epoch; /* of its last call from Python */
	u64 doubted_position; /* where it stood when the calls were armed, until it moves on */
	u64 marked_in_front; /* the markers' epoch, between the two runs of `on_step` for one hit */
	u64 python_state; /* as last found, and its word that changes when C calls into Python */
	u64 python_entry;
	u64 registers[32];
	u64 accumulator;
	u64 kept;
	u64 position;
	u64 key;
	/* Of the hit that is being handled: */
	u64 label;
	u64 stack;
	u64 python_frame;
	u64 python_position;
	u64 is_from_python;
	u64 is_absorbed;
	struct memory_event memory_event;
	struct fields_record header;
	u8 fields[MAX_FIELDS_SIZE];
	u8 overhang[2048]; /* for a field that begins near the end */
	struct open_span open[MAX_DEPTH];
};

struct control {
	u64 last_id;
	u64 pid_level;  /* of the tracer's pid namespace, whose ids all records use */
	u64 generation; /* a change makes the kernel side define everything anew */
	u64 holding;    /* the tracer's kernel-wide pid, if members stop at exec and for libraries */
	u64 stopped;    /* nothing is recorded, although probes may be in */
	u64 tracer_alive_ns;
	u64 supervisor_alive_ns;
	u64 trap_ns;    /* calibrated cost of a hit on an emulated instruction */
	u64 step_ns;    /* and on a single-stepped one */
	u64 counters[COUNTERS];
	u8 described[65536]; /* by hash: code objects that some stack record has named */
	struct job jobs[MAX_PROCESSES];
	struct thread blank_thread;
	struct range blank_range;
};

struct part {
	u64 address;
	u32 size;
	u16 copied; /* user space fetches what was too long or not resident */
	u16 width;  /* bytes a character; 0 if the object was unreadable */
};

/* Then the copied bytes of the three parts. */
struct code_record {
	u32 type;
	u32 pid;
	u64 id;
	s64 first_line;
	struct part name;
	struct part file;
	struct part lines;
};

enum doubt {
	DOUBT_NONE,
	DOUBT_CUT,
	DOUBT_UNREADABLE,
};

struct frame {
	u64 code; /* the id of a code record; 0 if that was lost */
	u64 address;
	u64 instruction; /* the frame's field, as it is */
	u64 self;        /* its first local variable */
	u64 self_type;   /* 0 unless this is a frame of the scope's method */
	u64 frame;       /* its own address */
};

/* Then the frames, innermost first. */
struct stack_record {
	u32 type;
	u32 doubt;
	u64 key;
	u64 pid;
	u64 outermost_stamp; /* of the first and the last `self` of the scope's methods */
	u64 innermost_stamp;
};

struct thread_record {
	u32 type;
	u32 pid;
	u32 tid;
	u32 unused;
	u64 time_ns;
	u8 name[16];
};

enum state {
	STATE_RUNNING,
	STATE_GIL,
	STATE_BLOCKED,
	STATE_RUNNABLE,
};

struct sample {
	u64 time_ns;
	u64 stack;
	u64 address;
	u64 switches; /* with STACK_UNKNOWN, tells user space whether the thread has moved since */
	u32 pid;
	u32 tid;
	u32 state;
	u32 weight_ns;
};

/* Where a thread stood when it last left the CPU. */
struct off_cpu {
	u64 switches;
	u64 stack;
	u64 address;
	u64 wants_gil;
	u64 sampled_ns;
};

enum event_type {
	EVENT_FORK,
	EVENT_EXEC,
	EVENT_LOAD,
	EVENT_SCOPE, /* a new object is named by a stack, and should be read while it lives */
	EVENT_STOP,
};

struct event {
	u64 time_ns;
	u32 type;
	u32 pid;
	u32 kernel_pid;
	u32 parent;
};

/* User space lets calls pass from then on by defining their stack's key, or the complement of
 * their label, with these bits flipped. */
#define PASSES 0x5555555555

struct stop_event {
	struct event event;
	u64 stack;
	u64 label;
	u32 tid;
	u32 function;
	u64 registers[21];
};

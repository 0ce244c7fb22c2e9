; Walks a table of steps, and shares each step's tasks among a pool of threads. driver.py calls it.
;
; The caller and the workers are *participants*, numbered from the caller's 0, and all run one loop:
; claim tasks, run them, subtract them from @unfinished. Whoever brings that to zero deals out the next
; step. No thread is the leader, so none is waited for unless it holds a task.
;
; One rule keeps the caller's memory safe: a worker touches a call only while it holds a part of
; @unfinished, because until it gives that back the step cannot end. Everything that it looks at before
; its first claim is a global of this module, which is never freed.
;
; The orderings are written for a weak memory model. A step's description and the results of earlier
; steps travel from the dealer's release of a share to the acquire of a claim, and a task's results
; travel through @unfinished to the next dealer.
;
; A name in braces after a dollar sign is a constant, which driver.py explains and fills in.

; One row of a table.
%Step = type {
  ptr,  ; 0: the kernel, i32 (ptr args, ptr scratch, i64 task)
  i64,  ; 1: how many tasks
  ptr,  ; 2: a (slot, offset) pair for each argument
  i64   ; 3: how many arguments
}

; One run of a table.
%Call = type {
  ptr,       ;  0: the steps
  i64,       ;  1: how many steps
  i64,       ;  2: how many participants to use
  ptr,       ;  3: participant 0's scratch memory
  i64,       ;  4: the distance to the next participant's
  ptr,       ;  5: where to store each step's nanoseconds, or null
  i64,       ;  6: how many slots
  i64,       ;  7: how many steps have been started
  i64,       ;  8: when the last of them was started
  i64,       ;  9: when to return to Python
  i64,       ; 10: a lock on the next three
  i64,       ; 11: the lowest task that failed
  i64,       ; 12: its code, or 0 if none failed
  i64,       ; 13: its detail
  ptr,       ; 14: where to store a start and an end for each step and participant, or null
  i64,       ; 15: how many such pairs each step has there
  [0 x i64]  ; 16: the slots, and after them the current step's arguments
}

; A participant's place in the pool. Each half has 128 bytes, since cache lines are fetched in pairs.
;
; A share is a range of batches, in one word so that one compare-and-swap claims from either end:
;     participants << 48 | end << 24 | begin
; It names the number of participants so that a worker left over from a wider call, for which this call
; has no scratch memory, cannot claim from it. A batch is one task, unless there are over a million.
%Seat = type {
  i64,        ; 0: its share
  [15 x i64], ; 1: its thread, in the first word
  i64,        ; 2: 1 if it is asleep, or about to be
  [8 x i64],  ; 3: a pthread_mutex_t, which is largest on macOS
  [7 x i64]   ; 4: the pthread_cond_t that it sleeps on. A semaphore would do, but macOS has no sem_init.
}

; What one claim takes: the first batch, and how many.
%Batches = type { i64, i64 }

@seats = internal global [${MAX_THREADS} x %Seat] zeroinitializer, align 128
@seated = internal global i64 0, align 128  ; seats in use: the caller's, and one for each worker
@busy = internal global i64 0               ; 1 while a call owns the pool
@dismissed = internal global i64 0          ; 1 while the workers are to end
@call = internal global ptr null, align 128 ; that call

; What waiting threads watch: serial number << 16 | participants wanted. It changes when a step is dealt,
; and once more at the end of a call, when only the caller is wanted.
@news = internal global i64 0

; The current step's batches that are not yet reported done, plus one that its dealer holds.
@unfinished = internal global [16 x i64] zeroinitializer, align 128


; ---- Entry points ----

; Runs steps for one slice of time. Returns 1 if some are left. No worker touches the call afterwards.
define i32 @run(ptr %call) nounwind {
entry:
  %now = call i64 @now()
  %deadline = add i64 %now, ${SLICE_NS}
  %deadline.at = getelementptr %Call, ptr %call, i64 0, i32 9
  store i64 %deadline, ptr %deadline.at
  %threads.at = getelementptr %Call, ptr %call, i64 0, i32 2
  %threads = load i64, ptr %threads.at
  %wants_pool = icmp sgt i64 %threads, 1
  br i1 %wants_pool, label %ask, label %alone
ask:
  %was_busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %owns_pool = icmp eq i64 %was_busy, 0
  br i1 %owns_pool, label %together, label %alone
together:
  %participants = call i64 @hire(i64 %threads)
  call void @run_in_pool(ptr %call, i64 %participants)
  store atomic i64 0, ptr @busy release, align 8
  br label %exit
alone:
  call i1 @advance(ptr %call, i64 0, i64 1)
  br label %exit
exit:
  %more = call i1 @has_more_steps(ptr %call)
  %result = zext i1 %more to i32
  ret i32 %result
}

; How many participants the pool has threads for. Any thread may ask.
define i64 @count_seats() nounwind {
  %seated = load atomic i64, ptr @seated monotonic, align 8
  ret i64 %seated
}

; Ends the workers, and waits for them. No call may be running. Only an exported library does this.
define void @dismiss_workers() nounwind {
entry:
  %seated = load i64, ptr @seated
  store atomic i64 1, ptr @dismissed monotonic, align 8
  call void @announce(i64 %seated)
  br label %loop
loop:
  %k = phi i64 [ 1, %entry ], [ %k.next, %join ]
  %more = icmp slt i64 %k, %seated
  br i1 %more, label %join, label %exit
join:
  %thread.at = getelementptr %Seat, ptr @seats, i64 %k, i32 1
  %thread = load i64, ptr %thread.at
  call i32 @pthread_join(i64 %thread, ptr null)
  %k.next = add i64 %k, 1
  br label %loop
exit:
  store atomic i64 0, ptr @dismissed monotonic, align 8
  call void @forget_workers()
  ret void
}

; Empties the pool in the child of a fork, which has none of the parent's threads.
define void @forget_workers() nounwind {
  %seated = load i64, ptr @seated
  %bytes = mul i64 %seated, 256
  call ptr @memset(ptr @seats, i32 0, i64 %bytes)
  store i64 0, ptr @seated
  store i64 0, ptr @busy
  store i64 0, ptr @news
  ret void
}


; ---- Steps ----

define internal i1 @has_more_steps(ptr %call) nounwind {
  %steps.at = getelementptr %Call, ptr %call, i64 0, i32 1
  %steps = load i64, ptr %steps.at
  %started.at = getelementptr %Call, ptr %call, i64 0, i32 7
  %started = load i64, ptr %started.at
  %code.at = getelementptr %Call, ptr %call, i64 0, i32 12
  %code = load i64, ptr %code.at
  %some_left = icmp slt i64 %started, %steps
  %none_failed = icmp eq i64 %code, 0
  %more = and i1 %some_left, %none_failed
  ret i1 %more
}

define internal ptr @current_step(ptr %call) nounwind {
  %steps = load ptr, ptr %call
  %started.at = getelementptr %Call, ptr %call, i64 0, i32 7
  %started = load i64, ptr %started.at
  %index = sub i64 %started, 1
  %step = getelementptr %Step, ptr %steps, i64 %index
  ret ptr %step
}

define internal i64 @current_tasks(ptr %call) nounwind {
  %step = call ptr @current_step(ptr %call)
  %tasks.at = getelementptr %Step, ptr %step, i64 0, i32 1
  %tasks = load i64, ptr %tasks.at
  ret i64 %tasks
}

define internal ptr @current_args(ptr %call) nounwind {
  %slots.at = getelementptr %Call, ptr %call, i64 0, i32 6
  %slots = load i64, ptr %slots.at
  %args = getelementptr %Call, ptr %call, i64 0, i32 16, i64 %slots
  ret ptr %args
}

; Starts steps, and runs those that are not worth sharing. Returns true once it has dealt one to the
; pool, and false if the slice is over.
define internal i1 @advance(ptr %call, i64 %me, i64 %participants) nounwind {
entry:
  br label %next
next:
  %started = call i1 @start_step(ptr %call)
  br i1 %started, label %choose, label %over
choose:
  %tasks = call i64 @current_tasks(ptr %call)
  %width = call i64 @llvm.smin.i64(i64 %tasks, i64 %participants)
  %shared = icmp sgt i64 %width, 1
  br i1 %shared, label %deal, label %alone
alone:
  call void @run_tasks(ptr %call, i64 %me, i64 0, i64 %tasks)
  call void @finish_step(ptr %call)
  br label %next
deal:
  call void @deal(i64 %tasks, i64 %participants)
  ret i1 true
over:
  ret i1 false
}

; Makes the next step the current one, unless there is none or it is time to return to Python.
define internal i1 @start_step(ptr %call) nounwind {
entry:
  %more = call i1 @has_more_steps(ptr %call)
  %now = call i64 @now()
  %deadline.at = getelementptr %Call, ptr %call, i64 0, i32 9
  %deadline = load i64, ptr %deadline.at
  %in_time = icmp slt i64 %now, %deadline
  %go = and i1 %more, %in_time
  br i1 %go, label %start, label %exit
start:
  %started.at = getelementptr %Call, ptr %call, i64 0, i32 7
  %index = load i64, ptr %started.at
  %started = add i64 %index, 1
  store i64 %started, ptr %started.at
  %since.at = getelementptr %Call, ptr %call, i64 0, i32 8
  store i64 %now, ptr %since.at
  call void @fill_args(ptr %call)
  br label %exit
exit:
  ret i1 %go
}

; args[i] = slots[slot] + offset, for each (slot, offset) of the current step.
define internal void @fill_args(ptr %call) nounwind {
entry:
  %args = call ptr @current_args(ptr %call)
  %step = call ptr @current_step(ptr %call)
  %pairs.at = getelementptr %Step, ptr %step, i64 0, i32 2
  %pairs = load ptr, ptr %pairs.at
  %count.at = getelementptr %Step, ptr %step, i64 0, i32 3
  %count = load i64, ptr %count.at
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %i.next, %body ]
  %more = icmp slt i64 %i, %count
  br i1 %more, label %body, label %exit
body:
  %slot.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 0
  %slot = load i64, ptr %slot.at
  %offset.at = getelementptr [2 x i64], ptr %pairs, i64 %i, i64 1
  %offset = load i64, ptr %offset.at
  %base.at = getelementptr %Call, ptr %call, i64 0, i32 16, i64 %slot
  %base = load i64, ptr %base.at
  %arg = add i64 %base, %offset
  %arg.at = getelementptr i64, ptr %args, i64 %i
  store i64 %arg, ptr %arg.at
  %i.next = add i64 %i, 1
  br label %loop
exit:
  ret void
}

; Stores the current step's time, if the caller asked for it.
define internal void @finish_step(ptr %call) nounwind {
entry:
  %times.at = getelementptr %Call, ptr %call, i64 0, i32 5
  %times = load ptr, ptr %times.at
  %wanted = icmp ne ptr %times, null
  br i1 %wanted, label %record, label %exit
record:
  %now = call i64 @now()
  %since.at = getelementptr %Call, ptr %call, i64 0, i32 8
  %since = load i64, ptr %since.at
  %time = sub i64 %now, %since
  %started.at = getelementptr %Call, ptr %call, i64 0, i32 7
  %started = load i64, ptr %started.at
  %index = sub i64 %started, 1
  %time.at = getelementptr i64, ptr %times, i64 %index
  store i64 %time, ptr %time.at
  br label %exit
exit:
  ret void
}


; ---- Tasks ----

; Runs the current step's tasks from %begin up to %end, as far as the first that fails.
define internal void @run_tasks(ptr %call, i64 %me, i64 %begin, i64 %end) nounwind {
entry:
  %step = call ptr @current_step(ptr %call)
  %kernel = load ptr, ptr %step
  %args = call ptr @current_args(ptr %call)
  %base.at = getelementptr %Call, ptr %call, i64 0, i32 3
  %base = load ptr, ptr %base.at
  %stride.at = getelementptr %Call, ptr %call, i64 0, i32 4
  %stride = load i64, ptr %stride.at
  %offset = mul i64 %me, %stride
  %scratch = getelementptr i8, ptr %base, i64 %offset
  call void @stamp(ptr %call, i64 %me)
  br label %loop
loop:
  %task = phi i64 [ %begin, %entry ], [ %task.next, %body ]
  %more = icmp slt i64 %task, %end
  br i1 %more, label %body, label %exit
body:
  %code = call i32 %kernel(ptr %args, ptr %scratch, i64 %task)
  %task.next = add i64 %task, 1
  %ok = icmp eq i32 %code, 0
  br i1 %ok, label %loop, label %failed
failed:
  %wide_code = sext i32 %code to i64
  %detail = load i64, ptr %scratch
  call void @note_failure(ptr %call, i64 %task, i64 %wide_code, i64 %detail)
  br label %exit
exit:
  call void @stamp(ptr %call, i64 %me)
  ret void
}

; If the caller asked for it, stretches this participant's span in the current step up to now.
define internal void @stamp(ptr %call, i64 %me) nounwind {
entry:
  %spans.at = getelementptr %Call, ptr %call, i64 0, i32 14
  %spans = load ptr, ptr %spans.at
  %wanted = icmp ne ptr %spans, null
  br i1 %wanted, label %record, label %exit
record:
  %started.at = getelementptr %Call, ptr %call, i64 0, i32 7
  %started = load i64, ptr %started.at
  %index = sub i64 %started, 1
  %width.at = getelementptr %Call, ptr %call, i64 0, i32 15
  %width = load i64, ptr %width.at
  %row = mul i64 %index, %width
  %place = add i64 %row, %me
  %start.at = getelementptr [2 x i64], ptr %spans, i64 %place, i64 0
  %end.at = getelementptr [2 x i64], ptr %spans, i64 %place, i64 1
  %now = call i64 @now()
  %known = load i64, ptr %start.at
  %is_first = icmp eq i64 %known, 0
  %start = select i1 %is_first, i64 %now, i64 %known
  store i64 %start, ptr %start.at
  store i64 %now, ptr %end.at
  br label %exit
exit:
  ret void
}

; Keeps the failure of the lowest task. The other batches still run, so the lowest is always found.
define internal void @note_failure(ptr %call, i64 %task, i64 %code, i64 %detail) nounwind {
entry:
  %lock.at = getelementptr %Call, ptr %call, i64 0, i32 10
  %task.at = getelementptr %Call, ptr %call, i64 0, i32 11
  %code.at = getelementptr %Call, ptr %call, i64 0, i32 12
  %detail.at = getelementptr %Call, ptr %call, i64 0, i32 13
  br label %lock
lock:
  %was_locked = atomicrmw xchg ptr %lock.at, i64 1 acquire
  %locked = icmp eq i64 %was_locked, 0
  br i1 %locked, label %compare, label %yield
yield:
  call i32 @sched_yield()
  br label %lock
compare:
  %known_task = load i64, ptr %task.at
  %known_code = load i64, ptr %code.at
  %first = icmp eq i64 %known_code, 0
  %lower = icmp slt i64 %task, %known_task
  %keep = or i1 %first, %lower
  br i1 %keep, label %record, label %unlock
record:
  store i64 %task, ptr %task.at
  store i64 %code, ptr %code.at
  store i64 %detail, ptr %detail.at
  br label %unlock
unlock:
  store atomic i64 0, ptr %lock.at release, align 8
  ret void
}

; Tasks per batch: as few as keep a step to 2**20 batches, which fit the fields of a share.
define internal i64 @batch_size(i64 %tasks) nounwind {
  %millions = lshr i64 %tasks, 20
  %size = add i64 %millions, 1
  ret i64 %size
}

define internal void @run_batches(ptr %call, i64 %me, i64 %first, i64 %count) nounwind {
  %tasks = call i64 @current_tasks(ptr %call)
  %size = call i64 @batch_size(i64 %tasks)
  %begin = mul i64 %first, %size
  %length = mul i64 %count, %size
  %full_end = add i64 %begin, %length
  %end = call i64 @llvm.smin.i64(i64 %full_end, i64 %tasks)
  call void @run_tasks(ptr %call, i64 %me, i64 %begin, i64 %end)
  ret void
}


; ---- Sharing a step ----

; The caller's part, while it owns the pool.
define internal void @run_in_pool(ptr %call, i64 %participants) nounwind {
entry:
  store ptr %call, ptr @call
  %dealt = call i1 @advance(ptr %call, i64 0, i64 %participants)
  br i1 %dealt, label %start, label %exit
start:
  %first_news = load atomic i64, ptr @news monotonic, align 8
  br label %work
work:
  %seen = phi i64 [ %first_news, %start ], [ %news, %wait ]
  %held = phi i64 [ 1, %start ], [ 0, %wait ]
  %last_seen = call i64 @work(i64 0, i64 %seen, i64 %held)
  br label %wait
wait:
  %news = call i64 @wait(i64 0, i64 %last_seen)
  %wanted = and i64 %news, 65535
  %over = icmp eq i64 %wanted, 1
  br i1 %over, label %exit, label %work
exit:
  ret void
}

; A worker's whole life.
define internal ptr @serve(ptr %number) nounwind {
entry:
  %me = ptrtoint ptr %number to i64
  br label %loop
loop:
  %seen = phi i64 [ 0, %entry ], [ %last_seen, %work ]
  %news = call i64 @wait(i64 %me, i64 %seen)
  %dismissed = load atomic i64, ptr @dismissed monotonic, align 8
  %goes_on = icmp eq i64 %dismissed, 0
  br i1 %goes_on, label %work, label %exit
work:
  %last_seen = call i64 @work(i64 %me, i64 %news, i64 0)
  br label %loop
exit:
  ret ptr null
}

; Runs batches until none is left to claim, and goes on to the next step if it was the last to finish.
; %held counts its part of @unfinished. Returns the latest news that it has acted on.
define internal i64 @work(i64 %me, i64 %first_news, i64 %first_held) nounwind {
entry:
  br label %claim
claim:
  %news = phi i64 [ %first_news, %entry ], [ %news, %run ], [ %own_news, %dealt ]
  %held = phi i64 [ %first_held, %entry ], [ %held.next, %run ], [ 1, %dealt ]
  %participants = and i64 %news, 65535
  %batches = call %Batches @claim(i64 %me, i64 %participants)
  %first = extractvalue %Batches %batches, 0
  %count = extractvalue %Batches %batches, 1
  %claimed = icmp ne i64 %count, 0
  br i1 %claimed, label %run, label %none_left
run:
  %call = load ptr, ptr @call
  call void @run_batches(ptr %call, i64 %me, i64 %first, i64 %count)
  %held.next = add i64 %held, %count
  br label %claim
none_left:
  %holds_some = icmp ne i64 %held, 0
  br i1 %holds_some, label %report, label %exit
report:
  %unfinished = atomicrmw sub ptr @unfinished, i64 %held acq_rel
  %last = icmp eq i64 %unfinished, %held
  br i1 %last, label %next_step, label %exit
next_step:
  %goes_on = call i1 @take_over(i64 %me)
  br i1 %goes_on, label %dealt, label %exit
dealt:
  %own_news = load atomic i64, ptr @news monotonic, align 8
  br label %claim
exit:
  ret i64 %news
}

; Done by the last to finish a step: deals another and returns true, or gives the call back to its caller.
define internal i1 @take_over(i64 %me) nounwind {
entry:
  %call = load ptr, ptr @call
  ; Read afresh: a late worker may have claimed from a newer call than the one that it heard of.
  %news = load atomic i64, ptr @news monotonic, align 8
  %participants = and i64 %news, 65535
  call void @finish_step(ptr %call)
  %dealt = call i1 @advance(ptr %call, i64 %me, i64 %participants)
  br i1 %dealt, label %exit, label %over
over:
  call void @announce(i64 1)
  br label %exit
exit:
  ret i1 %dealt
}

; Gives each participant an equal, contiguous share. The dealer holds one more than there are batches,
; so that the step cannot end, and another be dealt, while it is still writing.
define internal void @deal(i64 %tasks, i64 %participants) nounwind {
entry:
  %size = call i64 @batch_size(i64 %tasks)
  %batches = call i64 @divide_up(i64 %tasks, i64 %size)
  %unfinished = add i64 %batches, 1
  store atomic i64 %unfinished, ptr @unfinished monotonic, align 8
  %participants.field = shl i64 %participants, 48
  br label %loop
loop:
  %k = phi i64 [ 0, %entry ], [ %k.next, %loop ]
  %begin = phi i64 [ 0, %entry ], [ %end, %loop ]
  %k.next = add i64 %k, 1
  %scaled = mul i64 %batches, %k.next
  %end = call i64 @divide_up(i64 %scaled, i64 %participants)
  %end.field = shl i64 %end, 24
  %range = or i64 %end.field, %begin
  %share = or i64 %participants.field, %range
  %share.at = getelementptr %Seat, ptr @seats, i64 %k, i32 0
  store atomic i64 %share, ptr %share.at release, align 8
  %more = icmp slt i64 %k.next, %participants
  br i1 %more, label %loop, label %exit
exit:
  call void @announce(i64 %participants)
  ret void
}

; Batches from its own share, else from the nearest that has some, else none.
define internal %Batches @claim(i64 %me, i64 %participants) nounwind {
entry:
  br label %loop
loop:
  %tried = phi i64 [ 0, %entry ], [ %tried.next, %loop ]
  %owner = phi i64 [ %me, %entry ], [ %owner.next, %loop ]
  %batches = call %Batches @claim_from(i64 %me, i64 %owner)
  %count = extractvalue %Batches %batches, 1
  %tried.next = add i64 %tried, 1
  %neighbour = add i64 %owner, 1
  %wraps = icmp sge i64 %neighbour, %participants
  %owner.next = select i1 %wraps, i64 0, i64 %neighbour
  %empty = icmp eq i64 %count, 0
  %others = icmp slt i64 %tried.next, %participants
  %go_on = and i1 %empty, %others
  br i1 %go_on, label %loop, label %exit
exit:
  ret %Batches %batches
}

; The owner takes its share's first batches, and anyone else the last. Each swap drains the core's pipeline,
; so a claim takes a fixed part of what is left: long runs at first, and single batches to even out the end.
; It does no harm if the word was dealt again between the load and the swap: the batches then belong to
; the new step, and the claimer looks up which step that is only afterwards.
define internal %Batches @claim_from(i64 %me, i64 %owner) nounwind {
entry:
  %share.at = getelementptr %Seat, ptr @seats, i64 %owner, i32 0
  %own = icmp eq i64 %me, %owner
  br label %look
look:
  %share = load atomic i64, ptr %share.at monotonic, align 8
  %begin = and i64 %share, 16777215
  %upper = lshr i64 %share, 24
  %end = and i64 %upper, 16777215
  %participants = lshr i64 %share, 48
  %some_left = icmp ult i64 %begin, %end
  %invited = icmp ult i64 %me, %participants
  %can_take = and i1 %some_left, %invited
  br i1 %can_take, label %take, label %none
take:
  %left = sub i64 %end, %begin
  %part = udiv i64 %left, ${CLAIM_DIVISOR}
  %count = call i64 @llvm.smax.i64(i64 %part, i64 1)
  %unit = select i1 %own, i64 1, i64 -16777216  ; begin + 1, or end - 1
  %change = mul i64 %unit, %count
  %rest = add i64 %share, %change
  %swap = cmpxchg ptr %share.at, i64 %share, i64 %rest acquire monotonic
  %taken = extractvalue { i64, i1 } %swap, 1
  br i1 %taken, label %exit, label %look
exit:
  %end.new = sub i64 %end, %count
  %first = select i1 %own, i64 %begin, i64 %end.new
  %started = insertvalue %Batches poison, i64 %first, 0
  %batches = insertvalue %Batches %started, i64 %count, 1
  ret %Batches %batches
none:
  ret %Batches zeroinitializer
}


; ---- Waiting and waking ----

; Tells the first %wanted participants that there is news, and wakes those that sleep.
; This stores @news and then loads the flags, and @sleep does the reverse. All four are seq_cst, so at
; least one side sees the other.
define internal void @announce(i64 %wanted) nounwind {
entry:
  %old = load atomic i64, ptr @news monotonic, align 8
  %filled = or i64 %old, 65535
  %serial = add i64 %filled, 1
  %news = or i64 %serial, %wanted
  store atomic i64 %news, ptr @news seq_cst, align 8
  br label %loop
loop:
  %k = phi i64 [ 0, %entry ], [ %k.next, %next ]
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %k, i32 2
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %awake = icmp eq i64 %asleep, 0
  br i1 %awake, label %next, label %wake
wake:
  store atomic i64 0, ptr %asleep.at seq_cst, align 8  ; one signal is enough, however slow it is to rise
  ; Once the mutex has been free, the sleeper either waits or will see the cleared flag. It holds the
  ; mutex only to look at that flag, and the signal comes afterwards, so neither side waits for long.
  %mutex = getelementptr %Seat, ptr @seats, i64 %k, i32 3
  %condition = getelementptr %Seat, ptr @seats, i64 %k, i32 4
  call i32 @pthread_mutex_lock(ptr %mutex)
  call i32 @pthread_mutex_unlock(ptr %mutex)
  call i32 @pthread_cond_signal(ptr %condition)
  br label %next
next:
  %k.next = add i64 %k, 1
  %more = icmp slt i64 %k.next, %wanted
  br i1 %more, label %loop, label %exit
exit:
  ret void
}

define internal i1 @is_wanted(i64 %me, i64 %news) nounwind {
  %participants = and i64 %news, 65535
  %wanted = icmp ult i64 %me, %participants
  ret i1 %wanted
}

; Returns the first news after %seen that wants this participant. It spins, then offers its core to
; other threads between looks, then sleeps. Reading the clock paces the loop, as a pause would.
define internal i64 @wait(i64 %me, i64 %seen) nounwind {
entry:
  br label %begin
begin:
  %began = call i64 @now()
  br label %look
look:
  %wanted_at.old = phi i64 [ %began, %begin ], [ %wanted_at, %spin ], [ %wanted_at, %yield ]
  %news = load atomic i64, ptr @news acquire, align 8
  %wanted = call i1 @is_wanted(i64 %me, i64 %news)
  %fresh = icmp ne i64 %news, %seen
  %done = and i1 %wanted, %fresh
  br i1 %done, label %exit, label %judge
judge:
  %now = call i64 @now()
  %wanted_at = select i1 %wanted, i64 %now, i64 %wanted_at.old
  %waited = sub i64 %now, %began
  %unwanted = sub i64 %now, %wanted_at
  %long_step = icmp sgt i64 %waited, ${YIELD_NS}
  %no_call = icmp sgt i64 %unwanted, ${LINGER_NS}
  %tired = or i1 %long_step, %no_call
  br i1 %tired, label %sleep, label %spin
spin:
  %early = icmp slt i64 %waited, ${SPIN_NS}
  br i1 %early, label %look, label %yield
yield:
  call i32 @sched_yield()
  br label %look
sleep:
  call void @sleep(i64 %me, i64 %news)
  br label %begin
exit:
  ret i64 %news
}

; Sleeps unless the news has changed from %seen. It may wake early, as after a late signal.
define internal void @sleep(i64 %me, i64 %seen) nounwind {
entry:
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %me, i32 2
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %news = load atomic i64, ptr @news seq_cst, align 8
  %fresh = icmp ne i64 %news, %seen
  %wanted = call i1 @is_wanted(i64 %me, i64 %news)
  %stay_up = and i1 %fresh, %wanted
  br i1 %stay_up, label %exit, label %lock
lock:
  %mutex = getelementptr %Seat, ptr @seats, i64 %me, i32 3
  call i32 @pthread_mutex_lock(ptr %mutex)
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %woken = icmp eq i64 %asleep, 0
  br i1 %woken, label %unlock, label %block
block:
  %condition = getelementptr %Seat, ptr @seats, i64 %me, i32 4
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  br label %unlock
unlock:
  call i32 @pthread_mutex_unlock(ptr %mutex)
  br label %exit
exit:
  store atomic i64 0, ptr %asleep.at monotonic, align 8
  ret void
}


; ---- Making workers ----

; Grows the pool to %wanted seats. Returns how many of them there are: fewer, if the system refuses.
define internal i64 @hire(i64 %wanted) nounwind {
entry:
  br label %loop
loop:
  %seated = load i64, ptr @seated
  %enough = icmp sge i64 %seated, %wanted
  br i1 %enough, label %exit, label %add
add:
  %added = call i1 @fill_seat(i64 %seated)
  br i1 %added, label %count, label %exit
count:
  %seated.next = add i64 %seated, 1
  store atomic i64 %seated.next, ptr @seated monotonic, align 8
  br label %loop
exit:
  %participants = call i64 @llvm.smin.i64(i64 %seated, i64 %wanted)
  ret i64 %participants
}

; A worker inherits a mask that blocks all signals, so that they go to threads that Python knows.
define internal i1 @fill_seat(i64 %k) nounwind {
entry:
  %all_signals = alloca [16 x i64]
  %old_mask = alloca [16 x i64]
  %mutex = getelementptr %Seat, ptr @seats, i64 %k, i32 3
  %condition = getelementptr %Seat, ptr @seats, i64 %k, i32 4
  %mutex_error = call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  %condition_error = call i32 @pthread_cond_init(ptr %condition, ptr null)
  %init_error = or i32 %mutex_error, %condition_error
  %ready = icmp eq i32 %init_error, 0
  %is_worker = icmp ne i64 %k, 0
  %needs_thread = and i1 %ready, %is_worker
  br i1 %needs_thread, label %create, label %exit
create:
  call i32 @sigfillset(ptr %all_signals)
  call i32 @pthread_sigmask(i32 ${SIG_SETMASK}, ptr %all_signals, ptr %old_mask)
  %number = inttoptr i64 %k to ptr
  %thread = getelementptr %Seat, ptr @seats, i64 %k, i32 1
  %create_error = call i32 @pthread_create(ptr %thread, ptr null, ptr @serve, ptr %number)
  call i32 @pthread_sigmask(i32 ${SIG_SETMASK}, ptr %old_mask, ptr null)
  %created = icmp eq i32 %create_error, 0
  ret i1 %created
exit:
  ret i1 %ready
}


; ---- Small things ----

define internal i64 @now() nounwind {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 ${CLOCK_MONOTONIC}, ptr %time)
  %seconds = load i64, ptr %time
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

define internal i64 @divide_up(i64 %a, i64 %b) nounwind {
  %almost_b = sub i64 %b, 1
  %padded = add i64 %a, %almost_b
  %quotient = udiv i64 %padded, %b
  ret i64 %quotient
}

declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i32 @clock_gettime(i32, ptr)
declare ptr @memset(ptr, i32, i64)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_sigmask(i32, ptr, ptr)
declare i32 @sched_yield()
declare i32 @sigfillset(ptr)

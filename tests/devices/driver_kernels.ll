; Kernels that make the driver's promises visible. Each comment lists the arguments.

; counts: adds 1 to counts[task].
define i32 @count(ptr %args, ptr %scratch, i64 %task) nounwind {
  %counts = load ptr, ptr %args
  %count.at = getelementptr i64, ptr %counts, i64 %task
  atomicrmw add ptr %count.at, i64 1 monotonic
  ret i32 0
}

; new, old, n: new[task] = 3 old[task] + old[n - 1 - task] + 1, which passes through scratch memory.
; The second term is another thread's work in the step before.
define i32 @mix(ptr %args, ptr %scratch, i64 %task) nounwind {
  %new = load ptr, ptr %args
  %old.at = getelementptr ptr, ptr %args, i64 1
  %old = load ptr, ptr %old.at
  %n.at = getelementptr i64, ptr %args, i64 2
  %n = load i64, ptr %n.at
  %own.at = getelementptr i64, ptr %old, i64 %task
  %own = load i64, ptr %own.at
  store volatile i64 %own, ptr %scratch
  %last = sub i64 %n, 1
  %mirror = sub i64 %last, %task
  %other.at = getelementptr i64, ptr %old, i64 %mirror
  %other = load volatile i64, ptr %other.at
  %kept = load volatile i64, ptr %scratch
  %tripled = mul i64 %kept, 3
  %sum = add i64 %tripled, %other
  %result = add i64 %sum, 1
  %result.at = getelementptr i64, ptr %new, i64 %task
  store i64 %result, ptr %result.at
  ret i32 0
}

; codes: returns codes[task], with minus the task as its detail.
define i32 @fail(ptr %args, ptr %scratch, i64 %task) nounwind {
  %codes = load ptr, ptr %args
  %code.at = getelementptr i32, ptr %codes, i64 %task
  %code = load i32, ptr %code.at
  %detail = sub i64 0, %task
  store i64 %detail, ptr %scratch
  ret i32 %code
}

; microseconds: sleeps.
define i32 @nap(ptr %args, ptr %scratch, i64 %task) nounwind {
  %microseconds = load i32, ptr %args
  call i32 @usleep(i32 %microseconds)
  ret i32 0
}

; arrived, n, places: stores its scratch's address in places[task], adds 1 to `arrived` and waits for that to
; reach n. So n tasks pass only if n threads run them at once. After about ten seconds it gives up and fails.
define i32 @meet(ptr %args, ptr %scratch, i64 %task) nounwind {
entry:
  %arrived.at = load ptr, ptr %args
  %n.at = getelementptr i64, ptr %args, i64 1
  %n = load i64, ptr %n.at
  %places.at = getelementptr ptr, ptr %args, i64 2
  %places = load ptr, ptr %places.at
  %place.at = getelementptr ptr, ptr %places, i64 %task
  store ptr %scratch, ptr %place.at
  atomicrmw add ptr %arrived.at, i64 1 seq_cst
  br label %look
look:
  %tries = phi i64 [ 0, %entry ], [ %tries.next, %wait ]
  %arrived = load atomic i64, ptr %arrived.at seq_cst, align 8
  %all_here = icmp sge i64 %arrived, %n
  br i1 %all_here, label %met, label %wait
wait:
  call i32 @usleep(i32 1000)
  %tries.next = add i64 %tries, 1
  %patient = icmp slt i64 %tries, 10000
  br i1 %patient, label %look, label %missed
met:
  ret i32 0
missed:
  ret i32 1
}

; process, signal: task 0 sends the signal.
define i32 @signal_process(ptr %args, ptr %scratch, i64 %task) nounwind {
  %process = load i32, ptr %args
  %signal.at = getelementptr i64, ptr %args, i64 1
  %signal = load i32, ptr %signal.at
  %is_first = icmp eq i64 %task, 0
  %sent = select i1 %is_first, i32 %signal, i32 0
  call i32 @kill(i32 %process, i32 %sent)
  ret i32 0
}

declare i32 @kill(i32, i32)
declare i32 @usleep(i32)

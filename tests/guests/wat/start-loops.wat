;; Its start function never returns.
(memory (export "memory") 1)
(func $start (loop (br 0)))
(start $start)
(func (export "run") (param i64) (result i64) (local.get 0))

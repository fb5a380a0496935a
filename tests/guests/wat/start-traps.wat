;; Its start function traps.
(memory (export "memory") 1)
(func $start unreachable)
(start $start)
(func (export "run") (param i64) (result i64) (local.get 0))

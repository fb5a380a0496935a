;; Draws randomness while it is instantiated, as Go's runtime does, and answers with that draw.
(import "host" "random" (func $random (result i64)))
(memory (export "memory") 1)
(global $seed (mut i64) (i64.const 0))
(func $start (global.set $seed (call $random)))
(start $start)
(func (export "run") (param i64) (result i64) (global.get $seed))

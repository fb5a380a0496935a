;; Its start function grows and fills memory until a refusal sends it out of bounds.
(memory (export "memory") 1)
(func $start
  (loop
    (memory.fill (i32.shl (memory.grow (i32.const 16)) (i32.const 16)) (i32.const 1) (i32.const 0x100000))
    (br 0)))
(start $start)
(func (export "run") (param i64) (result i64) (local.get 0))

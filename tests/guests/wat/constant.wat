;; Answers /N with N.
(memory (export "memory") 1)
(func (export "run") (param i64) (result i64) (local.get 0))

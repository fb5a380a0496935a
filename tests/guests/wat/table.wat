;; /0 answers with the table's size, which starts at 2.
;; /1 reads the element past that size.
;; /N grows it by N null elements, and answers with how many of the whole table aren't null, or -1 if refused.
;;    Then it fills the table.
(memory (export "memory") 1)
(table $table 2 funcref)
(func $filler)
(elem declare func $filler)
(func (export "run") (param $n i64) (result i64) (local $at i32) (local $set i32)
  (if (i64.eqz (local.get $n)) (then (return (i64.extend_i32_u (table.size $table)))))
  (if (i64.eq (local.get $n) (i64.const 1))
    (then (return (i64.extend_i32_u (ref.is_null (table.get $table (i32.const 2)))))))
  (if (i32.eq (table.grow $table (ref.null func) (i32.wrap_i64 (local.get $n))) (i32.const -1))
    (then (return (i64.const -1))))
  (loop $count
    (local.set $set (i32.add (local.get $set) (i32.eqz (ref.is_null (table.get $table (local.get $at))))))
    (br_if $count (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 1))) (table.size $table))))
  (table.fill $table (i32.const 0) (ref.func $filler) (table.size $table))
  (i64.extend_i32_u (local.get $set)))

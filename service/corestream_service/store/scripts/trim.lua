#!lua flags=allow-oom
-- Frees old receipts of a stream that nobody writes to.
--include trim_receipts
return trim_receipts(unpack(ARGV))

# Map and combine in one pass over a block's bytes. A block ends in a line feed, which stops every scan.

cdef int DIGITS = contract.DIGITS, PLACES = contract.PLACES


cdef inline const char* read_number(const char* at, int64_t* units) noexcept:
    """Where the next line starts, or NULL if anything but a plain number comes before it."""
    cdef bint is_negative = at[0] == c"-"
    cdef const char* start = at + is_negative
    cdef int64_t number = 0
    cdef int places = 0
    at = start
    while c"0" <= at[0] <= c"9" and at - start < DIGITS:
        number = 10 * number + at[0] - c"0"
        at += 1
    if at == start:
        return NULL
    if at[0] == c"." and c"0" <= at[1] <= c"9":
        at += 1
        while c"0" <= at[0] <= c"9" and places < PLACES:
            number = 10 * number + at[0] - c"0"
            at += 1
            places += 1
    for _ in range(PLACES - places):
        number *= 10
    units[0] = -number if is_negative else number
    return at + 1 if at[0] == 10 else NULL


@cython.final
cdef class Sums:
    cdef Table table
    cdef size_t most_keys, lines, pairs, all_pairs

    def __cinit__(self, size_t most_keys):
        self.table, self.most_keys = Table(), most_keys

    def __len__(self):
        return self.table.length()

    def add(self, bytes block not None, bytes separator not None, accepts):
        cdef size_t known = self.table.length(), known_bytes = self.table.keys.size
        cdef char mark = separator[0] if separator else 0
        if not block.endswith(b"\n") or self.all_pairs + len(block) >> 32:
            return None
        if self.scan(block, mark, 1, len(block)) and accepts(self.table.keys.data[known_bytes : self.table.keys.size]):
            self.all_pairs += self.pairs
            return self.lines, self.pairs
        # Taking the pairs out again spares a clean block a pass of its own to prove it clean.
        self.scan(block, mark, -1, self.pairs)
        self.table.truncate(known)
        return None

    def columns(self):
        cdef vector[int64_t] sums, counts
        cdef size_t size = 8 * self.table.length()
        self.table.copy_totals(sums, counts)
        return self.table.keys.data[: self.table.keys.size], (<char*>sums.data())[:size], (<char*>counts.data())[:size]

    cdef bint scan(self, bytes block, char separator, int sign, size_t most_pairs) except -1:
        """Add or take out pairs, up to the first that is not clean. Whether there was none such."""
        cdef Table table = self.table
        cdef const char* at = block
        cdef const char* end = at + len(block)
        cdef const char* start
        cdef Key found[AHEAD]
        cdef int64_t numbers[AHEAD]
        cdef bint ends_key[256]
        cdef Total* total
        cdef size_t count, size, lines = 0
        for byte in range(256):
            ends_key[byte] = byte < 32 or byte in (34, <uint8_t>separator) if separator else byte in b"\0\t\n\f\r "
        self.pairs = 0
        while at != NULL and at < end and self.pairs < most_pairs:
            count = 0
            while count < min(<size_t>AHEAD, most_pairs - self.pairs) and at < end:
                start = at
                while not ends_key[<uint8_t>at[0]]:
                    at += 1
                size, numbers[count] = at - start, 0
                lines += separator != 0 or at[0] == 10
                if separator:
                    at = read_number(at + 1, &numbers[count]) if size and at[0] == separator != 10 else NULL
                else:
                    at = at + 1 if at[0] else NULL
                if at == NULL:
                    break
                if size:
                    table.prepare(&found[count], start, size, end)
                    count += 1
            for index in range(count):
                total = table.find(&found[index])
                total.sum += sign * numbers[index]
                total.count += sign
            self.pairs += count
            table.make_room()
            if sign > 0 and table.length() > self.most_keys:
                return False
        self.lines = lines
        return at == end

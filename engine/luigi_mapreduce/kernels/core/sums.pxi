# Map and combine in one pass over a block's bytes. A block ends in a line feed, which stops every scan.

cdef int DIGITS = contract.DIGITS, PLACES = contract.PLACES
cdef const char* KEEP = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"

cdef struct Total:
    # A key of up to 16 bytes is here, padded with zeros. For a longer one these are zero and its hash.
    uint64_t name[2]
    int64_t sum
    uint32_t count, number  # Keys are numbered from 1, so that 0 is a free place.

cdef struct Found:
    Total total
    const char* key
    size_t size, hash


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
    cdef object memory
    cdef Total* totals
    cdef size_t mask, most_keys, lines, pairs, all_pairs
    cdef string keys
    cdef vector[size_t] starts  # Of each key in `keys`, and of the next one.

    def __cinit__(self, size_t most_keys):
        self.most_keys = most_keys
        self.starts.push_back(0)
        self.rebuild(1 << 10)

    def __len__(self):
        return self.starts.size() - 1

    def add(self, bytes block not None, bytes separator not None, accepts):
        cdef size_t known = len(self)
        cdef char mark = separator[0] if separator else 0
        if not block.endswith(b"\n") or self.all_pairs + len(block) >> 32:
            return None
        if self.scan(block, mark, 1, len(block)) and accepts(self.keys.substr(self.starts[known])):
            self.all_pairs += self.pairs
            return self.lines, self.pairs
        # Taking the pairs out again spares a clean block a pass of its own to prove it clean.
        self.scan(block, mark, -1, self.pairs)
        if self.starts.size() > known + 1:
            self.keys.resize(self.starts[known])
            self.starts.resize(known + 1)
            self.rebuild(self.mask + 1)
        return None

    def columns(self):
        cdef vector[int64_t] sums = vector[int64_t](len(self) + 1), counts = vector[int64_t](len(self) + 1)
        for at in range(self.mask + 1):
            sums[self.totals[at].number] = self.totals[at].sum
            counts[self.totals[at].number] = self.totals[at].count
        cdef size_t end = 8 * sums.size()
        return self.keys, (<char*>sums.data())[8:end], (<char*>counts.data())[8:end]

    cdef bint scan(self, bytes block, char separator, int sign, size_t most_pairs) except -1:
        """Add or take out pairs, up to the first that is not clean. Whether there was none such."""
        cdef const char* at = block
        cdef const char* end = at + len(block)
        cdef Found found[AHEAD]
        cdef Found* pair
        cdef size_t count, lines = 0
        cdef bint[256] ends_key
        for byte in range(256):
            ends_key[byte] = byte < 32 or byte in (34, <uint8_t>separator) if separator else byte in b"\0\t\n\f\r "
        self.pairs = 0
        while at != NULL and at < end and self.pairs < most_pairs:
            count = 0
            while count < min(<size_t>AHEAD, most_pairs - self.pairs) and at < end:
                pair = &found[count]
                pair.key = at
                while not ends_key[<uint8_t>at[0]]:
                    at += 1
                pair.size, pair.total.sum = at - pair.key, 0
                if separator:
                    at = read_number(at + 1, &pair.total.sum) if pair.size and at[0] == separator != 10 else NULL
                    lines += 1
                else:
                    lines += at[0] == 10
                    at = at + 1 if at[0] else NULL
                if at == NULL:
                    break
                if pair.size:
                    self.locate(pair, end)
                    count += 1
            for index in range(count):
                self.count(&found[index], sign)
            self.pairs += count
            if sign > 0 and self.starts.size() - 1 > self.most_keys:
                return False
            if 5 * (self.starts.size() + AHEAD) > 3 * self.mask:
                self.rebuild((self.mask + 1) * (8 if self.mask < 1 << 18 else 2))
        self.lines = lines
        return at == end

    cdef inline void locate(self, Found* pair, const char* end) noexcept:
        cdef uint64_t* name = pair.total.name
        cdef uint64_t keep[2]
        name[0] = name[1] = 0
        if pair.size > 16:
            name[1] = hashed(pair.key, pair.size)
        elif end - pair.key >= 16:
            memcpy(name, pair.key, 16)
            memcpy(keep, KEEP + 16 - pair.size, 16)
            name[0] &= keep[0]
            name[1] &= keep[1]
        else:
            memcpy(name, pair.key, pair.size)
        pair.hash = mixed(name[0], name[1])
        prefetch(&self.totals[pair.hash & self.mask])

    cdef inline int count(self, Found* pair, int sign) except -1:
        cdef size_t at = pair.hash & self.mask
        cdef Total* total = &self.totals[at]
        while total.number and not self.holds(total, pair):
            at = (at + 1) & self.mask
            total = &self.totals[at]
        if not total.number:
            total.name[0], total.name[1], total.number = pair.total.name[0], pair.total.name[1], self.starts.size()
            self.keys.append(pair.key, pair.size)
            self.keys.push_back(10)
            self.starts.push_back(self.keys.size())
        total.sum += sign * pair.total.sum
        total.count += sign
        return 0

    cdef inline bint holds(self, Total* total, Found* pair) noexcept:
        if total.name[0] != pair.total.name[0] or total.name[1] != pair.total.name[1]:
            return False
        if pair.size <= 16:
            return True
        cdef size_t start = self.starts[total.number - 1], size = self.starts[total.number] - 1 - start
        return size == pair.size and memcmp(self.keys.data() + start, pair.key, size) == 0

    cdef int rebuild(self, size_t size) except -1:
        """Move the keys that are still wanted to a new table."""
        memory = mmap.mmap(-1, size * sizeof(Total), flags=mmap.MAP_PRIVATE)
        try:
            memory.madvise(mmap.MADV_HUGEPAGE)  # Far fewer page faults, where the system has such pages.
        except (AttributeError, OSError):
            pass
        cdef Py_buffer view
        PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE)
        cdef Total* totals = <Total*>view.buf
        PyBuffer_Release(&view)  # The map is ours alone, and never moves.
        cdef size_t at
        for old in range(self.mask + 1 if self.totals else 0):
            if 0 < self.totals[old].number < self.starts.size():
                at = mixed(self.totals[old].name[0], self.totals[old].name[1]) & (size - 1)
                while totals[at].number:
                    at = (at + 1) & (size - 1)
                totals[at] = self.totals[old]
        self.memory, self.totals, self.mask = memory, totals, size - 1
        return 0

# What a job's functions yield, kept as bytes.

cdef size_t SLOTS = contract.SLOTS, BATCH = contract.BATCH
cdef size_t PAIR_COST = contract.PAIR_COST, RUN_COST = contract.RUN_COST, ROW_COST = contract.ROW_COST
cdef uint8_t NONE = rows.NONE


cdef class Sink:
    cdef readonly size_t limit, size, calls
    cdef tuple unfinished

    def feed(self, calls, function, bint spread):
        cdef bint is_resumed
        while True:
            is_resumed = self.unfinished is not None
            if is_resumed:
                tag, argument, yielded = self.unfinished
                self.unfinished = None
            elif self.size >= self.limit:
                return False
            else:
                call = next(calls, None)
                if call is None:
                    return True
                tag, argument = call
                call = None  # `enumerate` then uses the tuple again.
            self.begin()
            try:
                if not is_resumed:
                    yielded = iter((function(*argument) if spread else function(argument)) or ())
                for item in yielded:
                    if self.put(tag, item) >= self.limit:
                        self.unfinished = tag, argument, yielded
                        return False
            except Exception as error:
                self.undo()
                raise contract.CallFailed(tag, argument, not is_resumed) from error
            self.calls += 1
            self.end()

    cdef void begin(self) noexcept:
        pass

    cdef size_t put(self, tag, item) except 0:
        raise NotImplementedError

    cdef int undo(self) except -1:
        return 0

    cdef int end(self) except -1:
        return 0


cdef struct Staged:
    size_t key_size, value_size

cdef struct Entry:
    uint32_t hash, run  # Runs count from 1 here, so that 0 is a free entry.

cdef struct Run:
    string identity, values
    uint64_t count

cdef uint32_t CRC[256]
for byte in range(256):
    crc = byte
    for _ in range(8):
        crc = crc >> 1 ^ 0xEDB88320 * (crc & 1)
    CRC[byte] = crc


cdef inline uint64_t slot_of(const string& identity) noexcept:
    cdef uint32_t crc = 0xFFFFFFFFU
    for at in range(identity.size()):
        crc = CRC[<uint8_t>(crc ^ identity.data()[at])] ^ (crc >> 8)
    return <uint32_t>~crc % SLOTS


@cython.final
cdef class Collector(Sink):
    cdef size_t run_size, marked_pairs, marked_bytes
    cdef string staged_bytes
    cdef vector[Staged] staged
    cdef vector[Entry] entries
    cdef vector[Run] runs
    cdef dict originals

    def __cinit__(self, size_t limit, size_t run_size):
        self.limit, self.run_size, self.originals = limit, run_size, {}
        self.entries.resize(256)

    def pairs(self):
        cdef uint64_t total = 0
        self.group()
        for at in range(self.runs.size()):
            total += self.runs[at].count
        return total

    def clear(self):
        self.group()
        self.runs.clear()
        self.entries.assign(self.entries.size(), Entry(0, 0))
        self.originals, self.size = {}, 0

    def groups(self):
        cdef size_t at = 0
        cdef Values some
        self.group()
        while at < self.runs.size():
            some = Values.__new__(Values)
            some.run = self.runs[at].values
            some.reader = reader_of(some.run)
            yield None, (unpack(self.key(at)), some)
            at += 1

    def columns(self):
        self.group()
        return (
            [self.key(at) for at in range(self.runs.size())],
            [self.runs[at].values for at in range(self.runs.size())],
            [self.runs[at].count for at in range(self.runs.size())],
        )

    def sample(self, size_t most, uint64_t fewest_values):
        cdef vector[uint64_t] places = self.places(fewest_values)
        most = min(most, places.size())
        partial_sort(places.begin(), places.begin() + most, places.end())
        return [(self.key(<uint32_t>places[at]), self.runs[<uint32_t>places[at]].values) for at in range(most)]

    def bundles(self):
        cdef vector[uint64_t] places = self.places(0)
        cdef string bundle
        cdef Run* run
        cdef size_t at, count = places.size()
        sort(places.begin(), places.end())
        for at in range(count):
            if self.runs.size() != count:
                raise RuntimeError("The collector changed while it was read.")
            prefetch(&self.runs[<uint32_t>places[min(at + 16, count - 1)]].values)
            prefetch(self.runs[<uint32_t>places[min(at + 8, count - 1)]].values.data())
            run = &self.runs[<uint32_t>places[at]]
            original = self.originals.get(run.identity, b"") if self.originals else b""
            put_bytes(bundle, run.identity.data(), run.identity.size())
            put_scalar(bundle, original)
            put_int(bundle, run.count)
            put_bytes(bundle, run.values.data(), run.values.size())
            if at + 1 == count or places[at + 1] >> 32 != places[at] >> 32 or bundle.size() >= self.run_size:
                yield places[at] >> 32, bundle
                bundle.clear()

    def absorb(self, bytes bundle not None):
        cdef Reader reader = reader_of(bundle), identity, original, packed
        cdef size_t size
        self.group()
        while reader.at < reader.end:
            identity = take_bytes(&reader)
            original = take_bytes(&reader)
            count = take_value(&reader, 0)
            packed = take_bytes(&reader)
            size = identity.end - identity.at
            if original.at < original.end:
                self.originals.setdefault(identity.at[:size], original.at[: original.end - original.at])
            self.add(hashed(identity.at, size), identity.at, size, packed.at, packed.end - packed.at, count)

    cdef void begin(self) noexcept:
        self.marked_pairs, self.marked_bytes = self.staged.size(), self.staged_bytes.size()

    cdef size_t put(self, tag, item) except 0:
        cdef size_t start = self.staged_bytes.size(), middle
        key, value = <tuple>(item if type(item) is tuple and len(<tuple>item) == 2 else contract.as_pair(item))
        if not put_key(self.staged_bytes, key, 0):
            self.staged_bytes.resize(start)
            put_packed(self.staged_bytes, keys.identify(key, self.originals))
        middle = self.staged_bytes.size()
        put_value(self.staged_bytes, value)
        self.staged.push_back(Staged(middle - start, self.staged_bytes.size() - middle))
        return self.staged_bytes.size() - self.marked_bytes + PAIR_COST * (self.staged.size() - self.marked_pairs)

    cdef int undo(self) except -1:
        self.staged.resize(self.marked_pairs)
        self.staged_bytes.resize(self.marked_bytes)
        return 0

    cdef int end(self) except -1:
        return self.group() if self.staged_bytes.size() + PAIR_COST * self.staged.size() >= BATCH else 0

    cdef int group(self) except -1:
        cdef const char* data = self.staged_bytes.data()
        cdef const char* starts[AHEAD]
        cdef uint32_t hashes[AHEAD]
        cdef size_t done = 0, count, at, mask
        cdef uint32_t run
        cdef Staged* pairs
        while done < self.staged.size():
            pairs, count, mask = &self.staged[done], min(<size_t>AHEAD, self.staged.size() - done), self.entries.size() - 1
            for at in range(count):
                starts[at], hashes[at] = data, hashed(data, pairs[at].key_size)
                prefetch(&self.entries[hashes[at] & mask])
                data += pairs[at].key_size + pairs[at].value_size
            for at in range(count):
                run = self.entries[hashes[at] & mask].run
                if run:
                    prefetch(&self.runs[run - 1])
                    prefetch(&self.runs[run - 1].count)
            for at in range(count):
                self.add(
                    hashes[at], starts[at], pairs[at].key_size, starts[at] + pairs[at].key_size, pairs[at].value_size, 1
                )
            done += count
        self.staged.clear()
        self.staged_bytes.clear()
        return 0

    cdef inline int add(
        self, uint32_t hash, const char* key, size_t key_size, const char* packed, size_t size, uint64_t count
    ) except -1:
        cdef size_t mask = self.entries.size() - 1, at = hash & mask
        cdef Run* run = NULL
        while self.entries[at].run:
            if self.entries[at].hash == hash:
                run = &self.runs[self.entries[at].run - 1]
                if run.identity.size() == key_size and memcmp(run.identity.data(), key, key_size) == 0:
                    break
            at = (at + 1) & mask
        if not self.entries[at].run or run.values.size() >= self.run_size:
            self.runs.resize(self.runs.size() + 1)
            run = &self.runs.back()
            run.identity.append(key, key_size)
            run.count = 0
            self.entries[at] = Entry(hash, self.runs.size())
            self.size += key_size + RUN_COST
        if size == 1:
            run.values.push_back(packed[0])
        else:
            run.values.append(packed, size)
        run.count += count
        self.size += size
        return self.grow() if 2 * self.runs.size() > mask else 0

    cdef int grow(self) except -1:
        cdef vector[Entry] old = vector[Entry](4 * self.entries.size())
        cdef size_t at, mask = old.size() - 1
        old.swap(self.entries)
        self.runs.reserve(mask // 2 + 1)
        for entry in old:
            if entry.run:
                at = entry.hash & mask
                while self.entries[at].run:
                    at = (at + 1) & mask
                self.entries[at] = entry
        return 0

    cdef vector[uint64_t] places(self, uint64_t fewest_values) except *:
        """For each run, its slot and then its index in one number."""
        cdef vector[uint64_t] found
        self.group()
        for at in range(self.runs.size()):
            if self.runs[at].count >= fewest_values:
                found.push_back(slot_of(self.runs[at].identity) << 32 | at)
        return found

    cdef bytes key(self, size_t at):
        cdef bytes identity = self.runs[at].identity
        return self.originals.get(identity, identity) if self.originals else identity


cdef bint put_field(string& out, item) except -1:
    """A field and a tab, as `tsv.line` writes them. False unless it is of a plain type."""
    cdef Py_ssize_t size = 0
    cdef const char* text = NULL
    if type(item) is int or type(item) is float or type(item) is bool:
        item = str(item)
    if type(item) is str:
        text = utf8_or_null(item, &size)
        if text == NULL:
            PyErr_Clear()
            return False
    elif item is not None:
        return False
    if size and (memchr(text, 9, size) or memchr(text, 10, size) or memchr(text, 13, size)):
        return False
    if size:
        out.append(text, size)
    out.push_back(9)
    return True


@cython.final
cdef class Rows(Sink):
    cdef list tags, texts, packed, shapes
    cdef size_t marked_rows, marked_size
    cdef string text, row, shape

    def __cinit__(self, size_t limit):
        self.limit = limit
        self.take()

    def take(self):
        held = self.tags, self.texts, self.packed, self.shapes
        self.tags, self.texts, self.packed, self.shapes, self.size = [], [], [], [], 0
        return held

    cdef void begin(self) noexcept:
        self.marked_rows, self.marked_size = len(self.tags), self.size

    cdef size_t put(self, tag, item) except 0:
        if type(item) is tuple and self.write(<tuple>item):
            text, packed, shape = self.text.data()[: self.text.size() - 1], <bytes>self.row, <bytes>self.shape
        else:
            text, packed, shape = rows.written(item)
        self.tags.append(tag)
        self.texts.append(text)
        self.packed.append(packed)
        self.shapes.append(shape)
        self.size += len(text) + len(packed) + ROW_COST
        return self.size - self.marked_size

    cdef bint write(self, tuple row) except -1:
        """False unless each item is a plain field or a tuple of them."""
        self.text.clear()
        self.row.clear()
        self.shape.clear()
        for item in row:
            if type(item) is tuple:
                self.shape.push_back(min(len(<tuple>item), NONE - 1))
                for each in <tuple>item:
                    if not put_field(self.text, each):
                        return False
            else:
                self.shape.push_back(NONE if item is None else 1)
                if not put_field(self.text, item):
                    return False
        put_value(self.row, row)
        return not self.text.empty()

    cdef int undo(self) except -1:
        for column in self.tags, self.texts, self.packed, self.shapes:
            del column[self.marked_rows :]
        self.size = self.marked_size
        return 0

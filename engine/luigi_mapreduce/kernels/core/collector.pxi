# Pairs, grouped as they come.

cdef size_t SLOTS = contract.SLOTS, BATCH = contract.BATCH
cdef size_t PAIR_COST = contract.PAIR_COST, RUN_COST = contract.RUN_COST
cdef uint32_t SCATTER = contract.SCATTER
cdef uint8_t ENCODED = keys.ENCODED[0]
cdef uint32_t CRC[256]
for byte in range(256):
    crc = byte
    for _ in range(8):
        crc = crc >> 1 ^ 0xEDB88320 * (crc & 1)
    CRC[byte] = crc


cdef void repeat(char* target, size_t size, bytes pattern) noexcept:
    cdef size_t done = min(size, <size_t>len(pattern))
    copy(target, pattern, done)
    while done < size:
        copy(target + done, target, min(done, size - done))
        done *= 2


cdef struct Pair:
    # While a pair is staged, `run` is the size of its key.
    uint32_t run, size


@cython.final
cdef class Collector(Sink):
    """Values are logged as they come, and put in the order of their runs only when they are read.

    As long as all are the same, as in `yield word, 1`, none is logged: a run's size counts them.
    """

    cdef Table table  # A key's number is that of its last run, and its sum is that run's size.
    cdef Buffer staged_keys, log, logged, arranged
    cdef vector[int64_t] sizes, counts, starts
    cdef size_t run_size, grouped, grouped_bytes, arranged_size, count
    cdef size_t marked_pairs, marked_keys, marked_log
    cdef dict originals
    cdef bytes usual
    cdef bint are_all_usual

    def __cinit__(self, size_t limit, size_t run_size):
        self.limit, self.run_size = limit, run_size
        self.staged_keys, self.log, self.logged = Buffer(), Buffer(), Buffer()
        self.clear()

    def pairs(self):
        self.group()
        return self.count

    def clear(self):
        self.table, self.originals, self.arranged = Table(), {}, None
        self.size = self.count = self.grouped = self.grouped_bytes = 0
        self.staged_keys.size = self.log.size = 0
        self.logged.size, self.usual, self.are_all_usual = 0, None, True

    def groups(self):
        cdef Buffer arranged = self.arrange()
        cdef Values some
        cdef size_t run
        for run in range(self.table.length()):
            if arranged is not self.arranged:
                raise RuntimeError("The collector changed while it was read.")
            some = Values.__new__(Values)
            some.owner, some.reader.at = arranged, arranged.data + self.starts[run]
            some.reader.end = some.reader.at + self.sizes[run]
            yield None, (unpack(self.key(run)) if self.originals else self.plain_key(run), some)

    def columns(self):
        cdef Buffer orders = Buffer()
        cdef vector[size_t] ends
        cdef vector[Place] places
        cdef size_t run, start = 0
        self.arrange()
        for run in range(self.table.length()):
            put_order(orders, unpack(self.key(run)) if self.originals else self.plain_key(run), 0)
            ends.push_back(orders.size)
        for run in range(self.table.length()):
            places.push_back(place_of(orders.data + start, ends[run] - start, run))
            start = ends[run]
        sort(places.begin(), places.end(), comes_first)
        cdef Binaries sorted_orders = Binaries(), packed_keys = Binaries(), packed_values = Binaries()
        cdef Indexes counts = Indexes(places.size())
        cdef size_t at
        for at in range(places.size()):
            run = places[at].run
            sorted_orders.append(places[at].order, places[at].size)
            if self.originals:
                key = self.key(run)
                packed_keys.append(key, len(key))
            else:
                packed_keys.append(self.table.key_data(run), self.table.key_size(run))
            packed_values.append(self.arranged.data + self.starts[run], self.sizes[run])
            counts.values[at] = self.counts[run]
        return sorted_orders.series(), packed_keys.series(), packed_values.series(), counts.series().cast(pl.Int64)

    def sample(self, size_t most, int64_t fewest_values):
        cdef vector[uint64_t] places  # For each run, its slot and then its index in one number.
        self.arrange()
        for run in range(self.table.length()):
            if self.counts[run] >= fewest_values:
                places.push_back(self.slot(run) << 32 | run)
        most = min(most, places.size())
        partial_sort(places.begin(), places.begin() + most, places.end())
        first = [<uint32_t>places[at] for at in range(most)]
        return [(self.key(each), self.packed(each)) for each in first]

    def bundles(self):
        cdef Buffer bundle, arranged = self.arrange()
        cdef size_t run, slot
        cdef list slots = [None] * contract.SLOTS, made = []
        for run in range(self.table.length()):
            slot = self.slot(run)
            bundle = slots[slot]
            if bundle is None or bundle.size >= self.run_size:
                bundle = slots[slot] = Buffer()
                made.append((slot, len(made), bundle))
            put_bytes(bundle, self.table.key_data(run), self.table.key_size(run))
            original = self.originals.get(self.identity(run), b"") if self.originals else b""
            put_scalar(bundle, original)
            put_int(bundle, self.counts[run])
            put_bytes(bundle, arranged.data + self.starts[run], self.sizes[run])
        for slot, _, bundle in sorted(made):
            yield slot, bundle.data[: bundle.size]

    def absorb(self, bytes bundle not None):
        cdef Reader reader = reader_of(bundle), identity, original
        cdef Key found[AHEAD]
        cdef uint32_t counts[AHEAD]
        cdef Reader runs[AHEAD]
        cdef size_t count, size
        self.group()
        self.are_all_usual = False
        while reader.at < reader.end:
            count = 0
            while count < AHEAD and reader.at < reader.end:
                identity = take_bytes(&reader)
                original = take_bytes(&reader)
                counts[count] = take_value(&reader, 0)
                runs[count] = take_bytes(&reader)
                size = identity.end - identity.at
                self.table.prepare(&found[count], identity.at, size, reader.end)
                if original.at < original.end:
                    packed = original.at[: original.end - original.at]
                    self.originals.setdefault(identity.at[:size], packed)
                count += 1
            for at in range(count):
                self.log.append(runs[at].at, runs[at].end - runs[at].at)
                self.log_pair(0, runs[at].end - runs[at].at)
                self.add(&found[at], counts[at])
            self.table.make_room()

    cdef void begin(self) noexcept:
        self.marked_pairs = self.length()
        self.marked_keys, self.marked_log = self.staged_keys.size, self.log.size

    cdef size_t put(self, tag, item) except 0:
        cdef Buffer staged = self.staged_keys, log = self.log
        cdef size_t key_start = staged.size, start = log.size
        if type(item) is not tuple or PyTuple_GET_SIZE(item) != 2:
            item = contract.as_pair(item)
        key = <object>PyTuple_GET_ITEM(item, 0)
        if not (put_scalar(staged, key) if type(key) is str else put_key(staged, key, 0)):
            staged.size = key_start
            self.put_identity(key)
        put_value(log, <object>PyTuple_GET_ITEM(item, 1))
        self.log_pair(staged.size - key_start, log.size - start)
        cdef size_t pairs = self.length() - self.marked_pairs
        return staged.size - self.marked_keys + log.size - self.marked_log + PAIR_COST * pairs

    cdef int put_identity(self, key) except -1:
        """Stage a key whose identity is not simply its packed form."""
        cdef Buffer staged = self.staged_keys
        cdef size_t start = staged.size
        if not is_dated(key):
            return put_packed(staged, keys.identify(key, self.originals))
        put_tag(staged, ENCODED)
        put_order(staged, key, 0)
        identity = staged.data[start : staged.size]
        if identity not in self.originals:
            self.originals[identity] = pack(key)
        return 0

    cdef int undo(self) except -1:
        self.logged.size = self.marked_pairs * sizeof(Pair)
        self.staged_keys.size, self.log.size = self.marked_keys, self.marked_log
        return 0

    cdef int end(self) except -1:
        cdef size_t staged = self.staged_keys.size + self.log.size - self.grouped_bytes
        return self.group() if staged + PAIR_COST * (self.length() - self.grouped) >= BATCH else 0

    cdef int group(self) except -1:
        """Find the runs of the staged pairs."""
        cdef Table table = self.table
        cdef const char* data = self.staged_keys.data
        cdef const char* end = data + self.staged_keys.capacity
        cdef Key found[AHEAD]
        cdef size_t count
        while self.grouped < self.length():
            count = min(<size_t>AHEAD, self.length() - self.grouped)
            for at in range(count):
                table.prepare(&found[at], data, self.pair(self.grouped + at).run, end)
                data += found[at].size
            for at in range(count):
                self.add(&found[at], 1)
            table.make_room()
        self.staged_keys.size = 0
        if self.are_all_usual and self.grouped:
            self.drop_usual()
        return 0

    cdef int drop_usual(self) except -1:
        """Empty the log, if it holds nothing but the first value over and over."""
        if self.usual is None:
            self.usual = self.log.data[: self.pair(0).size]
        cdef size_t size = len(self.usual)
        cdef const char* data = self.log.data
        self.are_all_usual = (
            size > 0
            and self.log.size == size * self.grouped
            and memcmp(data, <const char*>self.usual, size) == 0
            and memcmp(data, data + size, self.log.size - size) == 0
        )
        if self.are_all_usual:
            self.log.size = self.logged.size = self.grouped = self.grouped_bytes = 0
        return 0

    cdef inline int add(self, Key* key, uint32_t count) except -1:
        """Put the first pair that has no run in its key's."""
        cdef Pair* pair = self.pair(self.grouped)
        cdef Total* total = self.table.find(key)
        if <size_t>total.sum >= self.run_size:
            self.sizes.resize(self.table.length())
            self.counts.resize(self.table.length())
            self.sizes[total.number - 1], self.counts[total.number - 1] = total.sum, total.count
            self.table.renumber(total, key)
        self.size += pair.size + PAIR_COST + (0 if total.count else key.size + RUN_COST)
        pair.run = total.number - 1
        total.sum += pair.size
        total.count += count
        self.count += count
        self.grouped += 1
        self.grouped_bytes += pair.size
        return 0

    cdef Buffer arrange(self):
        """The values, run after run."""
        cdef size_t at, end = 0
        self.group()
        if self.arranged is not None and self.arranged_size == self.size:
            return self.arranged
        self.table.copy_totals(self.sizes, self.counts)
        self.starts.resize(self.sizes.size())
        for at in range(self.sizes.size()):
            end += self.sizes[at]
            self.starts[at] = end
        self.arranged, self.arranged_size = Buffer(), self.size
        cdef char* target = self.arranged.extend(end)
        # From the last pair back. What is left at the front of a run is for its unlogged values.
        cdef const char* data = self.log.data + self.log.size
        for at in range(self.grouped, 0, -1):
            pair = self.pair(at - 1)
            data -= pair.size
            self.starts[pair.run] -= pair.size
            copy(target + self.starts[pair.run], data, pair.size)
        end = 0
        for at in range(self.sizes.size()):
            if <size_t>self.starts[at] > end:
                repeat(target + end, self.starts[at] - end, self.usual)
            self.starts[at] = end
            end += self.sizes[at]
        return self.arranged

    cdef inline size_t length(self) noexcept:
        return self.logged.size // sizeof(Pair)

    cdef inline Pair* pair(self, size_t index) noexcept:
        return <Pair*>self.logged.data + index

    cdef inline int log_pair(self, size_t key_size, size_t size) except -1:
        if (key_size | size) >> 32:
            raise values.Unsupported(TOO_LARGE)
        (<Pair*>self.logged.extend(sizeof(Pair)))[0] = Pair(key_size, size)
        return 0

    cdef inline uint64_t slot(self, size_t run) noexcept:
        cdef const char* identity = self.table.key_data(run)
        cdef uint32_t crc = 0xFFFFFFFFU
        for at in range(self.table.key_size(run)):
            crc = CRC[<uint8_t>(crc ^ identity[at])] ^ (crc >> 8)
        return <uint32_t>(~crc * SCATTER) * <uint64_t>SLOTS >> 32

    cdef bytes identity(self, size_t run):
        return self.table.key_data(run)[: self.table.key_size(run)]

    cdef bytes key(self, size_t run):
        identity = self.identity(run)
        return self.originals.get(identity, identity) if self.originals else identity

    cdef plain_key(self, size_t run):
        cdef const char* data = self.table.key_data(run)
        cdef Reader reader = Reader(data, data + self.table.key_size(run))
        return take_value(&reader, 0)

    cdef bytes packed(self, size_t run):
        return (self.arranged.data + self.starts[run])[: self.sizes[run]]

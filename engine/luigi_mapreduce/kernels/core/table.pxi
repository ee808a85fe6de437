# A growing buffer, and a hash table that keeps a sum and a count for each key.

cdef enum:
    # A table is larger than the cache, so memory is asked for this many keys before any of it is used.
    AHEAD = 32
    SHORT = 16

cdef const char* KEEP = b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"


cdef inline void copy(char* target, const char* source, size_t size) noexcept:
    """Most keys and values are short, and two moves that overlap are quicker for them than a call."""
    if size > 16:
        memcpy(target, source, size)
    elif size >= 8:
        memcpy(target, source, 8)
        memcpy(target + size - 8, source + size - 8, 8)
    elif size >= 4:
        memcpy(target, source, 4)
        memcpy(target + size - 4, source + size - 4, 4)
    elif size:
        target[0], target[size >> 1], target[size - 1] = source[0], source[size >> 1], source[size - 1]


@cython.final
cdef class Buffer:
    cdef char* data
    cdef size_t size, capacity

    def __cinit__(self):
        self.grow(0)

    def __dealloc__(self):
        free(self.data)

    cdef inline char* extend(self, size_t size) except NULL:
        """Where to write so many more bytes."""
        if self.size + size > self.capacity:
            self.grow(size)
        self.size += size
        return self.data + self.size - size

    cdef inline int append(self, const char* data, size_t size) except -1:
        copy(self.extend(size), data, size)
        return 0

    cdef char* give_up(self) noexcept:
        """Leave the memory to the caller to free."""
        cdef char* data = self.data
        self.data = NULL
        self.size = self.capacity = 0
        return data

    cdef int grow(self, size_t size) except -1:
        cdef size_t capacity = 2 * self.capacity + size + 64
        cdef void* data = realloc(self.data, capacity)
        if data == NULL:
            raise MemoryError
        self.data, self.capacity = <char*>data, capacity
        return 0


cdef struct Total:
    # A short key is here, padded with zeros. For a longer one these are zero and its hash.
    uint64_t name[2]
    int64_t sum
    uint32_t count, number  # Keys are numbered from 1, so that 0 is a free place.

cdef struct Key:
    uint64_t name[2]
    const char* data
    size_t size, hash
    bint is_hashed  # If so, an equal name proves nothing.


cdef inline uint64_t mixed(uint64_t one, uint64_t other) noexcept:
    cdef uint64_t value = (one ^ (other * 0x9E3779B97F4A7C15ULL)) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ (value >> 32)) * 0x94D049BB133111EBULL
    return value ^ (value >> 32)


cdef uint64_t long_hash(const char* data, size_t size) noexcept:
    """The last word overlaps the one before it, so nothing past the end is read."""
    cdef uint64_t value = size, word
    cdef size_t at
    for at in range(0, size, 8):
        memcpy(&word, data + min(at, size - 8), 8)
        value = mixed(value, word)
    return value | 1


@cython.final
cdef class Table:
    """No key may be another with zeros added."""

    cdef object memory
    cdef Total* totals
    cdef size_t mask
    cdef Buffer keys  # By number, each with a line feed after it.
    cdef vector[size_t] starts

    def __cinit__(self):
        self.keys = Buffer()
        self.starts.push_back(0)
        self.rebuild(256)

    cdef inline size_t length(self) noexcept:
        return self.starts.size() - 1

    cdef inline const char* key_data(self, size_t index) noexcept:
        return self.keys.data + self.starts[index]

    cdef inline size_t key_size(self, size_t index) noexcept:
        return self.starts[index + 1] - self.starts[index] - 1

    cdef inline void prepare(self, Key* key, const char* data, size_t size, const char* end) noexcept:
        """Hash a key, and ask for its place. Bytes up to `end` may be read."""
        cdef uint64_t name[2]
        cdef uint64_t keep[2]
        if size <= SHORT <= end - data:
            memcpy(name, data, SHORT)
            memcpy(keep, KEEP + SHORT - size, SHORT)
            key.name[0], key.name[1] = name[0] & keep[0], name[1] & keep[1]
        else:
            key.name[0], key.name[1] = 0, long_hash(data, size) if size > SHORT else 0
            memcpy(key.name, data, 0 if size > SHORT else size)
        key.data, key.size, key.is_hashed = data, size, size > SHORT
        self.locate(key)

    cdef inline void locate(self, Key* key) noexcept:
        key.hash = mixed(key.name[0], key.name[1])
        prefetch(&self.totals[key.hash & self.mask])

    cdef inline Total* find(self, Key* key) except NULL:
        """A key's total, which may be new. Call `make_room` after every AHEAD of these."""
        cdef size_t at = key.hash & self.mask
        cdef Total* total = &self.totals[at]
        while total.number:
            if total.name[0] == key.name[0] and total.name[1] == key.name[1]:
                if not key.is_hashed or self.is_same(total.number - 1, key):
                    return total
            at = (at + 1) & self.mask
            total = &self.totals[at]
        total.name[0], total.name[1] = key.name[0], key.name[1]
        self.renumber(total, key)
        return total

    cdef bint is_same(self, size_t index, Key* key) noexcept:
        return self.key_size(index) == key.size and memcmp(self.key_data(index), key.data, key.size) == 0

    cdef int renumber(self, Total* total, Key* key) except -1:
        """Start a key's total afresh, under the next number."""
        self.keys.append(key.data, key.size)
        self.keys.extend(1)[0] = 10
        self.starts.push_back(self.keys.size)
        total.sum, total.count, total.number = 0, 0, self.length()
        return 0

    cdef inline int make_room(self) except -1:
        if 5 * (self.length() + AHEAD) > 3 * self.mask:
            self.rebuild((self.mask + 1) * (4 if self.mask < 1 << 17 else 2))
        return 0

    cdef int truncate(self, size_t length) except -1:
        """Forget the keys after the first few."""
        if length < self.length():
            self.keys.size = self.starts[length]
            self.starts.resize(length + 1)
            self.rebuild(self.mask + 1)
        return 0

    cdef int copy_totals(self, vector[int64_t]& sums, vector[int64_t]& counts) except -1:
        sums.resize(self.length())
        counts.resize(self.length())
        for at in range(self.mask + 1):
            if self.totals[at].number:
                sums[self.totals[at].number - 1] = self.totals[at].sum
                counts[self.totals[at].number - 1] = self.totals[at].count
        return 0

    cdef int rebuild(self, size_t size) except -1:
        cdef Py_buffer view
        cdef size_t at
        memory = mmap.mmap(-1, size * sizeof(Total), flags=mmap.MAP_PRIVATE)
        try:
            memory.madvise(mmap.MADV_HUGEPAGE)  # Far fewer page faults, where the system has such pages.
        except (AttributeError, OSError):
            pass
        PyObject_GetBuffer(memory, &view, PyBUF_WRITABLE)
        cdef Total* totals = <Total*>view.buf
        PyBuffer_Release(&view)  # The map is ours alone, and never moves.
        for old in range(self.mask + 1 if self.totals else 0):
            if 0 < self.totals[old].number <= self.length():
                at = mixed(self.totals[old].name[0], self.totals[old].name[1]) & (size - 1)
                while totals[at].number:
                    at = (at + 1) & (size - 1)
                totals[at] = self.totals[old]
        self.memory, self.totals, self.mask = memory, totals, size - 1
        return 0

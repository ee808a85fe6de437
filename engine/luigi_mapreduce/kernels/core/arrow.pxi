# Columns to and from Polars with no copy, by Arrow's C interface. Its structs are a frozen ABI.

cdef struct ArrowSchema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags, n_children
    ArrowSchema** children
    ArrowSchema* dictionary
    void (*release)(ArrowSchema*) noexcept
    void* private_data

cdef struct ArrowArray:
    int64_t length, null_count, offset, n_buffers, n_children
    const char** buffers
    ArrowArray** children
    ArrowArray* dictionary
    void (*release)(ArrowArray*) noexcept
    void* private_data

cdef struct ArrowArrayStream:
    int (*get_schema)(ArrowArrayStream*, ArrowSchema*) noexcept
    int (*get_next)(ArrowArrayStream*, ArrowArray*) noexcept

cdef struct View:
    # A text of up to INLINE bytes starts at `prefix`, and is padded with zeros.
    uint32_t size, prefix, buffer, offset

cdef enum:
    INLINE = 12


@cython.final
cdef class Lent:
    """A column that has no nulls, in one of some Arrow formats."""

    cdef ArrowArray array
    cdef object capsule
    cdef bint is_text

    def __cinit__(self, column, *formats):
        self.is_text = not column.dtype.is_integer()
        self.capsule = column.alias("").rechunk().__arrow_c_stream__()
        stream = <ArrowArrayStream*>PyCapsule_GetPointer(self.capsule, "arrow_array_stream")
        cdef ArrowSchema schema
        if stream.get_schema(stream, &schema):
            raise MemoryError
        found = <bytes>schema.format
        schema.release(&schema)
        if found not in formats:
            raise TypeError(f"Expected one of the formats {formats}, not {found}.")
        if stream.get_next(stream, &self.array) or self.array.length != len(column):
            raise MemoryError

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)


@cython.final
cdef class Indexes:
    """UInt32s that become a Series with no copy. Polars then owns their memory."""

    cdef ArrowSchema schema
    cdef ArrowArray array
    cdef uint32_t* values

    def __cinit__(self, size_t count):
        # One block has the list of buffers, and then the values.
        buffers = <const char**>realloc(NULL, 2 * sizeof(char*) + 4 * count)
        if buffers == NULL:
            raise MemoryError
        self.values = <uint32_t*>(buffers + 2)
        buffers[0] = NULL
        buffers[1] = <const char*>self.values
        self.array.length, self.array.n_buffers, self.array.buffers = count, 2, buffers
        self.array.release = release_indexes
        self.schema.format, self.schema.name, self.schema.release = "I", "", release_schema

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)

    def __arrow_c_array__(self, requested_schema=None):
        """The capsules point into this object, so only `series` may ask for them."""
        return PyCapsule_New(&self.schema, "arrow_schema", NULL), PyCapsule_New(&self.array, "arrow_array", NULL)

    cdef series(self):
        return pl.Series(self)


cdef void release_indexes(ArrowArray* array) noexcept nogil:
    free(array.buffers)
    array.release = NULL


cdef void release_schema(ArrowSchema* schema) noexcept nogil:
    schema.release = NULL


@cython.final
cdef class Binaries:
    """Strings of bytes that become a Series, with no Python object for each."""

    cdef ArrowSchema schema
    cdef ArrowArray array
    cdef Buffer offsets, data

    def __cinit__(self):
        self.offsets, self.data = Buffer(), Buffer()
        self.append(b"", 0)  # The first offset is 0.

    def __dealloc__(self):
        if self.array.release != NULL:
            self.array.release(&self.array)

    cdef inline size_t length(self) noexcept:
        return self.offsets.size // sizeof(int64_t) - 1

    cdef inline int append(self, const char* data, size_t size) except -1:
        self.data.append(data, size)
        (<int64_t*>self.offsets.extend(sizeof(int64_t)))[0] = self.data.size
        return 0

    cdef void truncate(self, size_t length) noexcept:
        self.offsets.size = (length + 1) * sizeof(int64_t)
        self.data.size = (<int64_t*>self.offsets.data)[length]

    def __arrow_c_array__(self, requested_schema=None):
        """The capsules point into this object, so only `series` may ask for them."""
        return PyCapsule_New(&self.schema, "arrow_schema", NULL), PyCapsule_New(&self.array, "arrow_array", NULL)

    cdef series(self):
        """Polars takes over the memory, so this object is of no more use."""
        buffers = <const char**>realloc(NULL, 3 * sizeof(char*))
        if buffers == NULL:
            raise MemoryError
        buffers[0] = NULL
        self.array.length, self.array.n_buffers, self.array.buffers = self.length(), 3, buffers
        buffers[1] = self.offsets.give_up()
        buffers[2] = self.data.give_up()
        self.array.release = release_binaries
        self.schema.format, self.schema.name, self.schema.release = "Z", "", release_schema
        return pl.Series(self)


cdef void release_binaries(ArrowArray* array) noexcept nogil:
    free(<void*>array.buffers[1])
    free(<void*>array.buffers[2])
    free(array.buffers)
    array.release = NULL

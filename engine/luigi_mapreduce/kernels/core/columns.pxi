# Sums over a frame's own buffers.

cdef enum:
    # Polars joins a frame's chunks before it lends them, which is quick only while they fit the cache.
    LENT_ROWS = 16384
    # Among so many reads of the table, the processor does not see that the columns are read in order.
    READ_AHEAD = 128


def sum_by_key(pairs):
    if pairs.is_empty() or any(column.has_nulls() for column in pairs):
        return contract.sum_by_key(pairs)
    totals = ColumnSums(pairs.width - 1)
    lent = pairs.rename({name: str(at) for at, name in enumerate(pairs.columns)})  # C's names hold no zero byte.
    for part in lent.iter_slices(LENT_ROWS):
        totals.add_frame(part)
    return totals.frame(pairs)


@cython.final
cdef class ColumnSums:
    cdef Table table
    cdef size_t rows
    cdef vector[int64_t] first_rows
    cdef vector[vector[uint64_t]] sums  # Unsigned, so that they wrap as Polars' do.

    def __cinit__(self, size_t columns):
        self.table = Table()
        self.sums.resize(columns)

    cdef add_frame(self, pairs):
        cdef ArrowSchema schema
        cdef ArrowArray chunk
        capsule = pairs.__arrow_c_stream__()
        stream = <ArrowArrayStream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
        if stream.get_schema(stream, &schema):
            raise MemoryError
        formats = [<bytes>schema.children[column].format for column in range(schema.n_children)]
        schema.release(&schema)
        if formats != [b"vu"] + [b"l"] * <int>self.sums.size():
            raise TypeError(f"Expected string views and Int64s, not {formats}.")
        while not stream.get_next(stream, &chunk):
            if chunk.release == NULL:
                return
            try:
                self.add(&chunk)
            finally:
                chunk.release(&chunk)
        raise MemoryError

    cdef int add(self, ArrowArray* chunk) except -1:
        cdef Table table = self.table
        cdef Key found[AHEAD]
        cdef size_t numbers[AHEAD]
        cdef size_t start = 0, count, index, column
        cdef ArrowArray* texts = chunk.children[0]
        cdef ArrowArray* values
        cdef uint64_t* sums
        views = <const View*>texts.buffers[1] + texts.offset + chunk.offset
        while start < <size_t>chunk.length:
            count = min(<size_t>AHEAD, chunk.length - start)
            for index in range(count):
                prefetch(&views[start + index + READ_AHEAD])
                prepare_view(table, &found[index], &views[start + index], texts.buffers + 2)
            for index in range(count):
                numbers[index] = table.find(&found[index]).number - 1
                if numbers[index] == self.first_rows.size():
                    self.first_rows.push_back(self.rows + index)
            table.make_room()
            for column in range(self.sums.size()):
                values = chunk.children[column + 1]
                added = <const uint64_t*>values.buffers[1] + values.offset + chunk.offset + start
                self.sums[column].resize(table.length())
                sums = self.sums[column].data()
                for index in range(count):
                    prefetch(&added[index + READ_AHEAD])
                    sums[numbers[index]] += added[index]
            start += count
            self.rows += count
        return 0

    cdef frame(self, pairs):
        cdef size_t size = 8 * self.first_rows.size()
        keys = pairs.to_series().gather(contract.integers((<char*>self.first_rows.data())[:size]))
        sums = [contract.integers((<char*>self.sums[column].data())[:size]) for column in range(self.sums.size())]
        return keys.to_frame().hstack([each.alias(name) for each, name in zip(sums, pairs.columns[1:])])


cdef inline void prepare_view(Table table, Key* key, const View* view, const char** buffers) noexcept:
    """The view of a short text holds all of it and its size, so it serves as the name."""
    key.size, key.is_hashed = view.size, view.size > INLINE
    if key.is_hashed:
        key.data = buffers[view.buffer] + view.offset
        key.name[0], key.name[1] = 0, long_hash(key.data, key.size)
    else:
        key.data = <const char*>&view.prefix
        memcpy(key.name, view, SHORT)
    table.locate(key)

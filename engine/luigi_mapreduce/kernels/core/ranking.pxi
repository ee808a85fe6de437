# Sorting and counting the rows of a frame, over the buffers that arrow.pxi borrows.

cdef enum:
    FEW_ROWS = 24  # So many are sorted by insertion.
    MOST_BITS = 11
    DIGIT_BYTES = 7
    GOES_ON = 8  # The last byte of a text's digit, if the text has more bytes.

cdef struct Ranked:
    uint64_t digit
    uint32_t row

cdef struct Unsorted:
    # Rows that tie on all before the byte `depth` of `column`.
    size_t start, stop, column, depth
    bint has_digits

cdef struct Counted:
    uint64_t hash
    uint32_t first, size


def sort_order(keys):
    """A radix sort from the first byte on, which reads no more of a key than its ties need."""
    if keys.height < 2:
        return contract.sort_order(keys)
    columns = [Lent(key, b"l", b"vu", b"vz") for key in keys]
    cdef vector[ArrowArray*] arrays
    cdef vector[bint] are_texts
    cdef Lent column
    for column in columns:
        arrays.push_back(&column.array)
        are_texts.push_back(column.is_text)
    cdef size_t height = keys.height, index
    cdef vector[Ranked] ranked, spare
    cdef vector[Unsorted] left
    cdef Indexes order = Indexes(height)
    ranked.resize(height)
    spare.resize(height)
    with nogil:
        for index in range(height):
            ranked[index].row = index
        left.push_back(Unsorted(0, height, 0, 0, False))
        while not left.empty():
            sort_step(left, ranked.data(), spare.data(), arrays, are_texts)
        for index in range(height):
            order.values[index] = ranked[index].row
    return order.series()


cdef int sort_step(
    vector[Unsorted]& left,
    Ranked* ranked,
    Ranked* spare,
    vector[ArrowArray*]& arrays,
    vector[bint]& are_texts,
) except -1 nogil:
    """Take some unsorted rows, and put back the smaller runs that they fall into."""
    cdef Unsorted rows = left.back()
    left.pop_back()
    cdef Ranked* first = ranked + rows.start
    cdef size_t count = rows.stop - rows.start, index, start = 0
    cdef bint is_text = are_texts[rows.column]
    if not rows.has_digits:
        if is_text:
            read_text_digits(first, count, arrays[rows.column], rows.depth)
        else:
            read_number_digits(first, count, arrays[rows.column])
    if count <= FEW_ROWS:
        insertion_sort(first, count)
    elif scatter(rows, first, spare, left):
        return 0
    for index in range(1, count + 1):
        if index < count and first[index].digit == first[start].digit:
            continue
        if index - start > 1:
            if is_text and <uint8_t>first[start].digit == GOES_ON:
                left.push_back(Unsorted(
                    rows.start + start, rows.start + index, rows.column, rows.depth + DIGIT_BYTES, False
                ))
            elif rows.column + 1 < arrays.size():
                left.push_back(Unsorted(rows.start + start, rows.start + index, rows.column + 1, 0, False))
        start = index
    return 0


cdef void read_number_digits(Ranked* ranked, size_t count, ArrowArray* array) noexcept nogil:
    cdef size_t index
    numbers = <const uint64_t*>array.buffers[1] + array.offset
    for index in range(count):
        ranked[index].digit = numbers[ranked[index].row] ^ (1ULL << 63)


cdef void read_text_digits(Ranked* ranked, size_t count, ArrowArray* array, size_t depth) noexcept nogil:
    """A digit is seven bytes and then their count, so that a text comes before any longer one."""
    cdef size_t index, at, size
    cdef const uint8_t* text
    cdef const View* view
    cdef uint64_t digit
    views = <const View*>array.buffers[1] + array.offset
    for index in range(count):
        if index + AHEAD < count:
            prefetch(&views[ranked[index + AHEAD].row])
        view = &views[ranked[index].row]
        if view.size > INLINE:
            text = <const uint8_t*>array.buffers[2 + view.buffer] + view.offset + depth
        else:
            text = <const uint8_t*>&view.prefix + depth
        size = min(<size_t>view.size - depth, <size_t>GOES_ON)
        if size == GOES_ON or (view.size <= INLINE and depth == 0):
            # Eight bytes can be read, and those past the text's end are zeros.
            digit = big_endian(text) >> 8 << 8
        else:
            digit = 0
            for at in range(size):
                digit |= <uint64_t>text[at] << (56 - 8 * at)
        ranked[index].digit = digit | size


cdef inline uint64_t big_endian(const uint8_t* data) noexcept nogil:
    """Compilers make one load and one swap of this."""
    return (
        <uint64_t>data[0] << 56 | <uint64_t>data[1] << 48 | <uint64_t>data[2] << 40 | <uint64_t>data[3] << 32
        | <uint64_t>data[4] << 24 | <uint64_t>data[5] << 16 | <uint64_t>data[6] << 8 | <uint64_t>data[7]
    )


cdef void insertion_sort(Ranked* ranked, size_t count) noexcept nogil:
    cdef size_t index, at
    cdef Ranked moved
    for index in range(1, count):
        moved, at = ranked[index], index
        while at and ranked[at - 1].digit > moved.digit:
            ranked[at] = ranked[at - 1]
            at -= 1
        ranked[at] = moved


cdef int scatter(Unsorted rows, Ranked* ranked, Ranked* spare, vector[Unsorted]& left) except -1 nogil:
    """Order rows by the highest bits in which their digits differ. Return 0 if they are sorted."""
    cdef size_t count = rows.stop - rows.start, index, start = 0
    cdef uint64_t low = ranked[0].digit, high = low
    cdef bint is_sorted = True
    cdef uint32_t ends[(1 << MOST_BITS) + 1]
    cdef int shift = 0, bits = 4
    for index in range(count):
        is_sorted &= ranked[index].digit >= high
        low, high = min(low, ranked[index].digit), max(high, ranked[index].digit)
    if is_sorted:
        return 0
    while bits < MOST_BITS and count >> bits:
        bits += 1
    while (high - low) >> shift >> bits:
        shift += 1
    cdef size_t bins = ((high - low) >> shift) + 1
    for index in range(bins + 1):
        ends[index] = 0
    for index in range(count):
        ends[((ranked[index].digit - low) >> shift) + 1] += 1
    for index in range(bins):
        ends[index + 1] += ends[index]
    cdef uint32_t* end
    for index in range(count):
        end = &ends[(ranked[index].digit - low) >> shift]
        spare[end[0]] = ranked[index]
        end[0] += 1
    memcpy(ranked, spare, count * sizeof(Ranked))
    if not shift:
        return 0
    for index in range(bins):
        if ends[index] - start > 1:
            left.push_back(Unsorted(rows.start + start, rows.start + ends[index], rows.column, rows.depth, True))
        start = ends[index]
    return 1


def bucket_order(numbers, size_t buckets):
    if numbers.is_empty():
        return contract.bucket_order(numbers, buckets)
    cdef Lent lent = Lent(numbers, b"I")
    cdef size_t height = lent.array.length, row, bucket
    cdef vector[uint32_t] ends
    values = <const uint32_t*>lent.array.buffers[1] + lent.array.offset
    ends.resize(buckets + 1)
    for row in range(height):
        if values[row] >= buckets:
            raise IndexError(f"There is no bucket {values[row]}.")
        ends[values[row] + 1] += 1
    sizes = [ends[bucket + 1] for bucket in range(buckets)]
    for bucket in range(buckets):
        ends[bucket + 1] += ends[bucket]
    cdef Indexes order = Indexes(height)
    for row in range(height):
        order.values[ends[values[row]]] = row
        ends[values[row]] += 1
    return order.series(), sizes


def count_hashes(hashes):
    if hashes.is_empty():
        return contract.count_hashes(hashes)
    cdef Lent lent = Lent(hashes, b"L")
    cdef vector[Counted] counted
    cdef vector[uint32_t] slots  # A slot has an index into `counted`, plus one.
    cdef size_t row, at, index, mask = 1023
    cdef uint64_t wanted
    values = <const uint64_t*>lent.array.buffers[1] + lent.array.offset
    slots.resize(mask + 1)
    for row in range(<size_t>lent.array.length):
        wanted = values[row]
        if row + AHEAD < <size_t>lent.array.length:
            prefetch(&slots[spread(values[row + AHEAD]) & mask])
        at = spread(wanted) & mask
        while slots[at] and counted[slots[at] - 1].hash != wanted:
            at = (at + 1) & mask
        if slots[at]:
            counted[slots[at] - 1].size += 1
            continue
        counted.push_back(Counted(wanted, row, 1))
        slots[at] = counted.size()
        if 4 * counted.size() > mask:
            mask = 2 * mask + 1
            slots.assign(mask + 1, 0)
            for index in range(counted.size()):
                at = spread(counted[index].hash) & mask
                while slots[at]:
                    at = (at + 1) & mask
                slots[at] = index + 1
    cdef Indexes firsts = Indexes(counted.size()), sizes = Indexes(counted.size())
    for index in range(counted.size()):
        firsts.values[index], sizes.values[index] = counted[index].first, counted[index].size
    first, size = firsts.series().alias("first"), sizes.series().alias("size")
    return hashes.gather(first).to_frame("hash").hstack([first, size])


cdef inline size_t spread(uint64_t hashed) noexcept:
    """Polars hashes an integer by one multiplication, which leaves its low bits alike."""
    return (hashed ^ hashed >> 32) * 0x9E3779B97F4A7C15ULL >> 32

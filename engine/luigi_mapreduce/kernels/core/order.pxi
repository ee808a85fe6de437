# The order of keys, as in keys.py.

cdef enum:
    END = 0
    NUMBER_KEY = 2
    TEXT_KEY = 3
    TUPLE_KEY = 5
    DATE_KEY = 6
    EXACT = 1


cdef int put_order(Buffer out, key, int depth) except -1:
    cdef Py_ssize_t size
    cdef const char* text
    cdef int64_t number
    if type(key) is str:
        text = utf8_or_null(key, &size)
        if text != NULL and memchr(text, 0, size) == NULL:
            put_tag(out, TEXT_KEY)
            out.append(text, size)
            return put_tag(out, END)
    elif type(key) is int:
        if fits_int64(key, &number) and -(1LL << 53) < number < 1LL << 53:
            return put_real_order(out, number, c"b")
    elif type(key) is float:
        if <double>key == <double>key:
            return put_real_order(out, <double>key + 0.0, c"c")
    elif type(key) is tuple and depth < DEEPEST:
        put_tag(out, TUPLE_KEY)
        for each in <tuple>key:
            put_order(out, each, depth + 1)
        return put_tag(out, END)
    elif type(key) is date or is_naive(key):
        return put_date_order(out, key)
    return put_packed(out, keys.encode(key))


cdef inline int put_real_order(Buffer out, double real, char kind) except -1:
    cdef uint64_t bits
    memcpy(&bits, &real, 8)
    put_number(out, NUMBER_KEY, ~bits if real < 0 else bits ^ (1ULL << 63), 8)
    return put_number(out, EXACT, kind, 1)


cdef int put_date_order(Buffer out, moment) except -1:
    """Its nanoseconds take 80 bits, so they are worked out in two parts."""
    cdef uint64_t count = moment.toordinal(), high, low
    cdef bint has_time = type(moment) is datetime
    if has_time:
        count = count * 24 + PyDateTime_DATE_GET_HOUR(moment)
        count = count * 60 + PyDateTime_DATE_GET_MINUTE(moment)
        count = count * 60 + PyDateTime_DATE_GET_SECOND(moment)
        count = count * 1_000_000 + PyDateTime_DATE_GET_MICROSECOND(moment)
    else:
        count *= 86_400_000_000ULL
    low = (count & 0xFFFFFFFFULL) * 1000
    high = (count >> 32) * 1000 + (low >> 32)
    put_number(out, DATE_KEY, high | 1ULL << 47, 6)
    put_number(out, <uint8_t>(low >> 24), low, 3)
    return put_tag(out, c"n" if has_time else END)


cdef bint is_dated(key) except -1:
    """Whether a key is a date, or a tuple of dates, texts and integers with at least one date."""
    cdef bint has_date = False
    if type(key) is not tuple:
        return type(key) is date or type(key) is datetime
    for each in <tuple>key:
        if type(each) is date or type(each) is datetime:
            has_date = True
        elif type(each) is not str and type(each) is not int:
            return False
    return has_date


def order(key):
    cdef Buffer out = Buffer()
    put_order(out, key, 0)
    return out.data[: out.size]


cdef struct Place:
    # The first bytes of a run's order as two numbers, which settle most comparisons.
    uint64_t high, low
    const char* order
    uint32_t size, run


cdef Place place_of(const char* order, size_t size, size_t run) noexcept:
    cdef uint64_t high = 0, low = 0
    cdef size_t at
    for at in range(8):
        high = high << 8 | (<uint8_t>order[at] if at < size else 0)
        low = low << 8 | (<uint8_t>order[at + 8] if at + 8 < size else 0)
    return Place(high, low, order, size, run)


cdef bint comes_first(const Place& one, const Place& other) noexcept:
    if one.high != other.high:
        return one.high < other.high
    if one.low != other.low:
        return one.low < other.low
    cdef int difference = memcmp(one.order, other.order, min(one.size, other.size))
    if difference:
        return difference < 0
    return one.size < other.size if one.size != other.size else one.run < other.run

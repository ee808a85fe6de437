# Values to and from MessagePack, as in formats/write/values.py.

cdef int DEEPEST = values.DEEPEST, LIST = values.LIST, DICT = values.DICT
cdef int INSTANCE = values.INSTANCE, DATE = values.DATE, DATETIME = values.DATETIME
TOO_LARGE = "A key or a value may be at most 4 GB."

cdef struct Reader:
    const char* at
    const char* end


cdef inline int put_number(Buffer out, uint8_t tag, uint64_t number, int width) except -1:
    cdef char* target = out.extend(1 + width)
    target[0] = tag
    for at in range(width):
        target[width - at] = <char>(number >> 8 * at)
    return 0


cdef inline int put_tag(Buffer out, uint8_t tag) except -1:
    return put_number(out, tag, 0, 0)


cdef int put_size(Buffer out, uint8_t tag, size_t size) except -1:
    """The tag is that for a size of one byte. Those for two and four follow it."""
    cdef int step = (size > 0xFF) + (size > 0xFFFF)
    if size >> 32:
        raise values.Unsupported(TOO_LARGE)
    return put_number(out, tag + step, size, 1 << step)


cdef inline int put_bytes(Buffer out, const char* data, size_t size) except -1:
    put_size(out, 0xC4, size)
    return out.append(data, size)


cdef inline int put_packed(Buffer out, bytes packed) except -1:
    return out.append(packed, len(packed))


cdef inline int put_int(Buffer out, int64_t number) except -1:
    if -32 <= number < 128:
        return put_tag(out, <uint8_t>number)
    cdef uint64_t size = number if number >= 0 else <uint64_t>~number << 1
    cdef int step = (size > 0xFF) + (size > 0xFFFF) + (size >> 32 > 0)
    return put_number(out, (0xCC if number >= 0 else 0xD0) + step, number, 1 << step)


cdef inline int put_length(Buffer out, size_t length) except -1:
    if length < 16:
        return put_tag(out, 0x90 + length)
    if length <= 0xFFFF:
        return put_number(out, 0xDC, length, 2)
    return put_number(out, 0xDD, length, 4)


cdef inline bint put_scalar(Buffer out, item) except -1:
    """Whether it was one of the common ones."""
    cdef Py_ssize_t size
    cdef const char* text
    cdef int64_t number
    cdef double real
    if type(item) is str:
        text = utf8_or_null(item, &size)
        if text == NULL:
            return False
        put_tag(out, 0xA0 + size) if size < 32 else put_size(out, 0xD9, size)
        out.append(text, size)
    elif type(item) is int and fits_int64(item, &number):
        put_int(out, number)
    elif type(item) is float:
        real = item
        memcpy(&number, &real, 8)
        put_number(out, 0xCB, number, 8)
    elif item is None or type(item) is bool:
        put_tag(out, 0xC0 if item is None else 0xC3 if item is True else 0xC2)
    elif type(item) is bytes:
        put_bytes(out, <bytes>item, len(<bytes>item))
    else:
        return False
    return True


cdef inline bint put_tuple(Buffer out, items, int depth) except -1:
    """False if it has too many levels."""
    if depth == DEEPEST:
        return False
    put_length(out, PyTuple_GET_SIZE(items))
    for at in range(PyTuple_GET_SIZE(items)):
        item = <object>PyTuple_GET_ITEM(items, at)
        if not (put_scalar(out, item) or put_other(out, item, depth + 1)):
            return False
    return True


cdef bint put_other(Buffer out, item, int depth) except -1:
    """False if it has too many levels."""
    cdef size_t start = out.size, size, header_size
    cdef char header[6]
    cdef int code
    cdef list parts
    if type(item) is tuple:
        return put_tuple(out, item, depth)
    if type(item) is date or is_naive(item):
        code = DATE if type(item) is date else DATETIME
        put_date(out, item)
    else:
        if type(item) is list:
            code, parts = LIST, item
        elif type(item) is dict:
            code, parts = DICT, []
            for key, value in (<dict>item).items():
                parts.append(key)
                parts.append(value)
        else:
            code, parts = INSTANCE, take_apart(item)
        if parts is None:
            put_packed(out, values.pack(item))
            return True
        if not put_tuple(out, tuple(parts), depth):
            return False
    # The header holds the size of what follows it, so it is written last and moved to the front.
    size = out.size - start
    if size <= 16 and size & (size - 1) == 0:
        put_tag(out, 0xD4 + (size > 1) + (size > 2) + (size > 4) + (size > 8))
    else:
        put_size(out, 0xC7, size)
    put_tag(out, code)
    header_size = out.size - start - size
    memcpy(header, out.data + start + size, header_size)
    memmove(out.data + start + header_size, out.data + start, size)
    memcpy(out.data + start, header, header_size)
    return True


cdef inline int put_value(Buffer out, item) except -1:
    cdef size_t start = out.size
    if type(item) is tuple:
        if put_tuple(out, item, 0):
            return 0
    elif put_scalar(out, item) or put_other(out, item, 0):
        return 0
    out.size = start
    return put_packed(out, values.pack(item))


cdef bint put_key(Buffer out, key, int depth) except -1:
    """False unless the packed key is its identity."""
    if type(key) is float and (<double>key == 0 or <double>key != <double>key):
        return False
    if type(key) is not tuple:
        return put_scalar(out, key)
    put_length(out, len(<tuple>key))
    for each in <tuple>key:
        if depth + 1 >= DEEPEST or not put_key(out, each, depth + 1):
            return False
    return True


cdef inline const char* take(Reader* reader, size_t size) except NULL:
    if size > <size_t>(reader.end - reader.at):
        raise ValueError("Packed data ends too soon.")
    reader.at += size
    return reader.at - size


cdef inline uint64_t take_number(Reader* reader, int width) except? 0xBAD:
    cdef const char* data = take(reader, width)
    cdef uint64_t number = 0
    for at in range(width):
        number = number << 8 | <uint8_t>data[at]
    return number


cdef inline Reader take_bytes(Reader* reader) except *:
    cdef uint8_t tag = take(reader, 1)[0]
    if not 0xC4 <= tag <= 0xC6:
        raise ValueError("Packed data is damaged.")
    cdef const char* start = take(reader, take_number(reader, 1 << (tag - 0xC4)))
    return Reader(start, reader.at)


cdef take_value(Reader* reader, int depth):
    cdef uint8_t tag = take(reader, 1)[0]
    cdef uint64_t size
    cdef double real
    cdef int shift, code
    cdef Reader inner
    if tag < 0x80 or tag >= 0xE0:
        return <int8_t>tag
    if 0xA0 <= tag < 0xC0 or 0xD9 <= tag <= 0xDB:
        size = tag - 0xA0 if tag < 0xC0 else take_number(reader, 1 << (tag - 0xD9))
        return PyUnicode_DecodeUTF8(take(reader, size), size, "surrogatepass")
    if 0x90 <= tag < 0xA0 or 0xDC <= tag <= 0xDD:
        size = tag - 0x90 if tag < 0xA0 else take_number(reader, 2 << (tag - 0xDC))
        if depth >= 2 * DEEPEST or size > <size_t>(reader.end - reader.at):
            raise ValueError("Packed data is damaged.")
        items = PyTuple_New(size)
        for at in range(size):
            item = take_value(reader, depth + 1)
            Py_INCREF(item)
            PyTuple_SET_ITEM(items, at, item)
        return items
    if 0xCC <= tag <= 0xCF:
        return take_number(reader, 1 << (tag - 0xCC))
    if 0xD0 <= tag <= 0xD3:
        shift = 64 - (8 << (tag - 0xD0))
        return <int64_t>(take_number(reader, 1 << (tag - 0xD0)) << shift) >> shift
    if tag == 0xCB:
        size = take_number(reader, 8)
        memcpy(&real, &size, 8)
        return real
    if tag in (0xC0, 0xC2, 0xC3):
        return None if tag == 0xC0 else tag == 0xC3
    if 0xC4 <= tag <= 0xC6:
        size = take_number(reader, 1 << (tag - 0xC4))
        return PyBytes_FromStringAndSize(take(reader, size), size)
    if not (0xC7 <= tag <= 0xC9 or 0xD4 <= tag <= 0xD8) or depth >= 2 * DEEPEST:
        raise ValueError("Packed data is damaged.")
    size = 1 << (tag - 0xD4) if tag >= 0xD4 else take_number(reader, 1 << (tag - 0xC7))
    code = take(reader, 1)[0]
    inner.at = take(reader, size)
    inner.end = reader.at
    if code == DATE or code == DATETIME:
        return take_date(&inner, code == DATETIME)
    if code != LIST and code != DICT and code != INSTANCE:
        return values.extension(code, PyBytes_FromStringAndSize(inner.at, size))
    items = take_value(&inner, depth + 1)
    if type(items) is not tuple or code == DICT and len(<tuple>items) % 2:
        raise ValueError("Packed data is damaged.")
    if code == LIST:
        return list(items)
    return put_together(items) if code == INSTANCE else as_dict(items)


cdef dict as_dict(tuple items):
    cdef dict made = {}
    cdef Py_ssize_t at
    for at in range(0, len(items), 2):
        made[items[at]] = items[at + 1]
    return made


cdef inline Reader reader_of(bytes data) noexcept:
    return Reader(<const char*>data, <const char*>data + len(data))


def pack(value):
    cdef Buffer out = Buffer()
    put_value(out, value)
    return out.data[: out.size]


def unpack(bytes data not None):
    cdef Reader reader = reader_of(data)
    return take_value(&reader, 0)


@cython.final
cdef class Values:
    cdef object runs
    cdef object owner  # Of what the reader points into.
    cdef Reader reader

    def __init__(self, runs):
        self.runs = iter(runs)

    def __iter__(self):
        return self

    def __next__(self):
        while self.reader.at == self.reader.end:
            run = None if self.runs is None else next(self.runs, None)
            if run is None:
                raise StopIteration
            self.owner, self.reader = run, reader_of(<bytes?>run)
        return take_value(&self.reader, 0)

# Values to and from MessagePack, as in formats/values.py, and the order of keys, as in kernels/keys.py.

cdef int DEEPEST = values.DEEPEST, LIST = values.LIST, DICT = values.DICT

cdef struct Reader:
    const char* at
    const char* end


cdef inline int put_number(string& out, uint8_t tag, uint64_t number, int width) except -1:
    out.push_back(tag)
    while width:
        width -= 1
        out.push_back(<char>(number >> 8 * width))
    return 0


cdef inline int put_size(string& out, uint8_t tag, size_t size) except -1:
    """The tag is that for a size of one byte. Those for two and four follow it."""
    cdef int step = (size > 0xFF) + (size > 0xFFFF)
    if size >> 32:
        raise values.Unsupported("A value may be at most 4 GB.")
    return put_number(out, tag + step, size, 1 << step)


cdef inline int put_bytes(string& out, const char* data, size_t size) except -1:
    put_size(out, 0xC4, size)
    out.append(data, size)
    return 0


cdef inline int put_int(string& out, int64_t number) except -1:
    cdef uint64_t size = number if number >= 0 else <uint64_t>~number << 1
    cdef int step = (size > 0xFF) + (size > 0xFFFF) + (size >> 32 > 0)
    if -32 <= number < 128:
        return put_number(out, <uint8_t>number, 0, 0)
    return put_number(out, (0xCC if number >= 0 else 0xD0) + step, number, 1 << step)


cdef inline bint put_scalar(string& out, item) except -1:
    """Whether it was one of the common ones."""
    cdef Py_ssize_t size
    cdef const char* text
    cdef int overflow
    cdef int64_t number
    cdef double real
    if type(item) is str:
        text = utf8_or_null(item, &size)
        if text == NULL:
            PyErr_Clear()
            return False
        if size < 32:
            out.push_back(0xA0 + size)
        else:
            put_size(out, 0xD9, size)
        out.append(text, size)
    elif type(item) is int:
        number = PyLong_AsLongLongAndOverflow(item, &overflow)
        if overflow:
            return False
        put_int(out, number)
    elif type(item) is float:
        real = item
        memcpy(&number, &real, 8)
        put_number(out, 0xCB, number, 8)
    elif type(item) is bytes:
        put_bytes(out, <bytes>item, len(<bytes>item))
    elif item is None or type(item) is bool:
        out.push_back(0xC0 if item is None else 0xC3 if item else 0xC2)
    else:
        return False
    return True


cdef inline int put_length(string& out, size_t length) except -1:
    if length < 16:
        return put_number(out, 0x90 + length, 0, 0)
    return put_number(out, 0xDC, length, 2) if length <= 0xFFFF else put_number(out, 0xDD, length, 4)


cdef bint put_nested(string& out, item, int depth) except -1:
    """False if it has too many levels."""
    cdef size_t start = out.size(), size
    cdef string header
    cdef tuple items
    if type(item) is tuple:
        items = <tuple>item
    elif type(item) is list:
        items = tuple(<list>item)
    elif type(item) is dict:
        items = tuple([each for pair in (<dict>item).items() for each in pair])
    else:
        put_packed(out, values.pack(item))
        return True
    if depth == DEEPEST:
        return False
    put_length(out, len(items))
    for each in items:
        if not (put_scalar(out, each) or put_nested(out, each, depth + 1)):
            return False
    if type(item) is not tuple:
        size = out.size() - start
        if size <= 16 and size & (size - 1) == 0:
            header.push_back(0xD4 + (size > 1) + (size > 2) + (size > 4) + (size > 8))
        else:
            put_size(header, 0xC7, size)
        header.push_back(LIST if type(item) is list else DICT)
        out.insert(start, header)
    return True


cdef inline int put_packed(string& out, bytes packed) except -1:
    out.append(<const char*>packed, len(packed))
    return 0


cdef inline int put_value(string& out, item) except -1:
    cdef size_t start = out.size()
    if not (put_scalar(out, item) or put_nested(out, item, 0)):
        out.resize(start)
        put_packed(out, values.pack(item))
    return 0


cdef bint put_key(string& out, key, int depth) except -1:
    """False unless the key is its own identity."""
    if type(key) is not tuple:
        if type(key) is float and (<double>key == 0 or <double>key != <double>key):
            return False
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
    if code != LIST and code != DICT:
        return values.extension(code, PyBytes_FromStringAndSize(inner.at, size))
    items = take_value(&inner, depth + 1)
    return list(items) if code == LIST else dict(zip(items[::2], items[1::2], strict=True))


cdef inline Reader reader_of(bytes data) noexcept:
    return Reader(<const char*>data, <const char*>data + len(data))


def pack(value):
    cdef string out
    put_value(out, value)
    return out


def unpack(bytes data not None):
    cdef Reader reader = reader_of(data)
    return take_value(&reader, 0)


@cython.final
cdef class Values:
    cdef object runs
    cdef bytes run  # Keeps what the reader points into.
    cdef Reader reader

    def __init__(self, runs):
        self.runs = iter(runs)

    def __iter__(self):
        return self

    def __next__(self):
        while self.reader.at == self.reader.end:
            self.run = None if self.runs is None else next(self.runs, None)
            if self.run is None:
                raise StopIteration
            self.reader = reader_of(self.run)
        return take_value(&self.reader, 0)


cdef int put_order(string& out, key, int depth) except -1:
    cdef Py_ssize_t size
    cdef const char* text
    cdef double real
    cdef uint64_t bits
    if type(key) is str:
        text = utf8_or_null(key, &size)
        if text == NULL:
            PyErr_Clear()
        elif memchr(text, 0, size) == NULL:
            out.push_back(3)
            out.append(text, size)
            return put_number(out, 0, 0, 0)
    elif type(key) is int and -(1 << 53) < key < 1 << 53:
        real = key
        memcpy(&bits, &real, 8)
        put_number(out, 2, ~bits if real < 0 else bits ^ (1ULL << 63), 8)
        return put_number(out, 1, c"b", 1)
    elif type(key) is tuple and depth < DEEPEST:
        out.push_back(5)
        for each in <tuple>key:
            put_order(out, each, depth + 1)
        return put_number(out, 0, 0, 0)
    return put_packed(out, keys.encode(key))


def order(key):
    cdef string out
    put_order(out, key, 0)
    return out

# Dates, dataclasses and named tuples, as in formats/write/values.py and instances.py.

cdef frozenset LEAVES = instances.LEAVES
cdef dict MODULES = sys.modules
cdef object new_object = object.__new__, new_tuple = tuple.__new__, parse_label = instances.parse
# Instances of one class tend to come together, so what was last looked up is kept.
cdef object last_kind = None, last_label = None
cdef object last_layout = None


cdef int put_date(Buffer out, moment) except -1:
    """The body of a DATE or a DATETIME."""
    cdef int year = PyDateTime_GET_YEAR(moment)
    put_number(out, year >> 8, year & 0xFF, 1)
    put_number(out, PyDateTime_GET_MONTH(moment), PyDateTime_GET_DAY(moment), 1)
    if type(moment) is datetime:
        put_number(out, PyDateTime_DATE_GET_HOUR(moment), PyDateTime_DATE_GET_MINUTE(moment), 1)
        put_number(
            out, PyDateTime_DATE_GET_SECOND(moment), PyDateTime_DATE_GET_MICROSECOND(moment), 4
        )
    return 0


cdef take_date(Reader* reader, bint has_time):
    year = take_number(reader, 2)
    month = take_number(reader, 1)
    day = take_number(reader, 1)
    if not has_time:
        return date_new(year, month, day)
    hour = take_number(reader, 1)
    minute = take_number(reader, 1)
    second = take_number(reader, 1)
    return datetime_new(year, month, day, hour, minute, second, take_number(reader, 4), None)


cdef inline bint is_naive(moment) except -1:
    """Whether it is a datetime that its fields describe in full."""
    return type(moment) is datetime and moment.tzinfo is None and not moment.fold


cdef bint is_flat(field) except -1:
    if type(field) is not tuple and type(field) is not list:
        return type(field) in LEAVES
    for item in field:
        if type(item) not in LEAVES:
            return False
    return True


cdef list take_apart(instance):
    global last_kind, last_label, last_layout
    kind = type(instance)
    if kind is not last_kind:
        found = instances.layout_of(kind)
        last_kind, last_layout, last_label = kind, found, found and found.label
    if last_layout is None:
        return None
    cdef list parts = [last_label]
    module, name, fields, has_dict = <tuple>last_layout
    if getattr(MODULES.get(module), name, None) is not kind:
        return None
    if isinstance(instance, tuple):
        parts += instance
    elif has_dict:
        if len(<dict?>instance.__dict__) != len(<tuple>fields):
            return None
        for field, value in (<dict>instance.__dict__).items():
            if field != (<tuple>fields)[len(parts) - 1]:
                return None
            parts.append(value)
    else:
        try:
            for field in <tuple>fields:
                parts.append(PyObject_GenericGetAttr(instance, field))
        except AttributeError:
            return None
    for value in parts:
        if not is_flat(value):
            return None
    return parts


cdef put_together(tuple parts):
    layout = parse_label(parts[0])
    module, name, fields, _ = <tuple>layout
    kind = getattr(MODULES.get(module), name, None)
    if kind is None:
        return instances.put_together(parts)
    if issubclass(kind, tuple):
        return new_tuple(kind, parts[1:])
    if len(<tuple>fields) != len(parts) - 1:
        raise ValueError("Packed data is damaged.")
    instance = new_object(kind)
    for at in range(len(parts) - 1):
        PyObject_GenericSetAttr(instance, (<tuple>fields)[at], parts[at + 1])
    return instance

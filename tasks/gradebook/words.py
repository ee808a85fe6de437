"""The words that score files use, in English and Chinese. Case, width and spacing do not matter.

A word only proposes, and the values decide. A misread file calls for a better rule, not a new word.
"""


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.replace("\n", ",").split(",") if word.strip())


NAME = _words("""
    name, names, student, students, student name, full name, pupil, pupil name, learner, candidate
    stu name
    姓名, 名字, 学生, 学生姓名, 考生, 考生姓名, 学员, 学员姓名, 學生, 學生姓名
""")
FIRST_NAME = _words("first name, given name, forename")
LAST_NAME = _words("last name, family name, surname")
COURSE = _words("""
    course, courses, course name, subject, subject name
    课程, 课程名, 课程名称, 科目, 科目名称, 学科, 課程
""")
SCORE = _words("""
    score, scores, mark, marks, points, result, 成绩, 分数, 得分, 考试成绩, 成績, 分數
""")
# A score if nothing else is, and otherwise a year group or a letter.
SCORE_OR_NOT = _words("grade, grades")
STUDENT_ID = _words("student id, student no, student number, stu id, 学号, 學號, 学籍号")
# A student has another of these in each exam.
EXAM_ID = _words("candidate number, 考号, 准考证号, 考生号")
# These may also number the rows.
ID = _words("id, sid, sno, id number, roll no, roll number")
SUBJECTS = _words("""
    math, maths, mathematics, algebra, geometry, calculus, statistics, english, chinese, french
    german, spanish, japanese, latin, language, literature, reading, writing, science, physics
    chemistry, biology, history, geography, politics, civics, social studies, economics, philosophy
    psychology, art, music, drama, pe, physical education, computer, computing, computer science
    programming, algorithm, algorithms, database, java, python, c++, hadoop
    语文, 数学, 英语, 外语, 日语, 俄语, 物理, 化学, 生物, 生物学, 政治, 思想政治, 思政, 道法
    道德与法治, 品德, 历史, 地理, 科学, 体育, 音乐, 美术, 信息, 信息技术, 通用技术, 技术, 文综, 理综
    计算机, 高数, 高等数学, 线性代数, 概率论, 大学英语, 大学物理, 大学语文, 数据结构, 数据库
    操作系统, 算法, c语言, 語文, 國文, 數學, 英語, 英文, 化學, 歷史, 體育
""")
# A paper's score may be the sum of the columns beside it.
PAPERS = {"理综": _words("物理, 化学, 生物"), "文综": _words("政治, 历史, 地理")}
SUMS = _words("""
    total, total score, total marks, sum, average, average score, avg, mean, percent, percentage
    总分, 总成绩, 合计, 总计, 平均, 平均分, 平均成绩, 均分, 總分
""")
NOT_SCORES = _words("""
    no, number, index, row, class, class id, class no, group, section, year, term, semester, date
    age, gender, sex, gpa, rank, ranking, position, credit, credits, course id, course no, cno
    school, teacher, phone, email, email address, note, notes, remark, remarks, comment, comments
    attendance, unnamed: 0
    序号, 编号, 座号, 座位号, 考场, 班级, 班, 班号, 班别, 年级, 组别, 学校, 学院, 专业, 学年, 学期
    日期, 年龄, 性别, 电话, 绩点, 学分, 课程号, 排名, 名次, 班名, 级名, 校名, 班次, 级次, 校次, 班排
    级排, 校排, 出勤, 出勤率, 等级, 备注, 評語, 评语, 教师, 班級, 座號
""")
# A student has a row for each occasion, and belongs to one class.
OCCASIONS = _words("exam, test, term, semester, year, date, 考试, 考试名称, 学期, 学年, 日期")
CLASS = _words("class, class id, class no, 班级, 班, 班号, 班别, 班級, 行政班")
GROUPS = (*CLASS, *_words("group, section, school, 年级, 组别, 学校, 学院, 专业"))
# Labels of footers that people are also called.
TOTALS_OR_NAMES = _words("sum, mean, max, min")
TOTALS = _words("""
    total, totals, grand total, subtotal, average, avg, maximum, minimum, median, count, overall
    highest, lowest, std dev, stdev, standard deviation, class mean, pass rate, pass mark
    number of students, 优秀, 良好, 中等, 及格, 合格, 不及格, 不合格, 及格线, 权重, 方差, 全班
    全年级, 最高, 最低, 最大值, 最小值, 任课教师, 总平均, 中位数, 标准差, 总分, 平均, 合計, 總計
    總分
""")
FULL_MARKS = _words("""
    full marks, points possible, max points, max marks, maximum marks, points, out of, 满分, 滿分
""")
# A statistic and then what it is of make a label too, whatever stands before them.
STATISTICS = _words("""
    total, average, mean, median, max, maximum, min, minimum, highest, lowest, top, best
    平均, 最高, 最低, 中位, 总
""")
MEASURES = _words("score, scores, marks, grade, points, 值, 分数, 成绩, 得分, 成績")
# Not 平均 alone: 王平均 is a name.
TOTAL_ENDINGS = (
    *(" total", " subtotal", " average", " avg", " median"),
    *_words("""
        均分, 平均值, 平均数, 班平均, 级平均, 科平均, 组平均, 校平均, 合计, 总计, 小计, 汇总, 人数
        排名, 名次, 年级差, 及格率, 合格率, 优秀率, 优良率, 良好率, 得分率, 最高分, 最低分, 科最高
        科最低, 班最高, 班最低, 级最高, 级最低, 分以上, 分以下, 分数线
    """),
)
# Chinese labels of statistics have one of these, and few names do.
LABEL_CHARACTERS = "名极差众缺考及格均分计計总總合值率最数數级級班全满滿"
ABSENT = (
    "",
    *_words("""
        absent, abs, n/a, na, #n/a, null, none, \\n, ex, excused, exempt, -, --, —, ——, –, /
        缺考, 缺, 缺席, 未考, 免考, 免修, 缓考, 请假, 病假, 旷考, 无
    """),
)
# The result's own headings in a workbook, if the input's are Chinese.
RESULT_IN_CHINESE = dict(
    zip(
        _words("course, score, average, total, count, lowest, highest, rank, pass_rate"),
        _words("科目, 分数, 平均分, 总分, 个数, 最低分, 最高分, 名次, 及格率(%)"),
        strict=True,
    )
)

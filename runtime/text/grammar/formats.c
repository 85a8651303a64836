#include "runtime/text/grammar/formats.h"

#include <string.h>

#include "runtime/base/numbers.h"

// The year 0 and leap seconds are left out, since most readers refuse them.
#define YEAR "([1-9]\\d{3}|0[1-9]\\d\\d|00[1-9]\\d|000[1-9])"
#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DAY "((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)"
#define DATE "(" YEAR "-" DAY "|(\\d\\d" FOURTH "|" FOURTH "00)-02-29)"
#define HOUR_AND_MINUTE "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME HOUR_AND_MINUTE ":[0-5]\\d(\\.\\d{1,9})?(Z|[+-]" HOUR_AND_MINUTE ")"

#define COUNT "\\d{1,9}"
#define DAYS "(" COUNT "D|" COUNT "M(" COUNT "D)?|" COUNT "Y(" COUNT "M(" COUNT "D)?)?)"
#define HOURS "T(" COUNT "S|" COUNT "M(" COUNT "S)?|" COUNT "H(" COUNT "M(" COUNT "S)?)?)"

#define HEX "[0-9a-fA-F]"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define IPV4 OCTET "(\\." OCTET "){3}"
#define GROUP HEX "{1,4}"
#define GROUPS(count) "(" GROUP ":){" #count "}"
#define UP_TO(count) "((" GROUP ":){0," #count "}" GROUP ")?::"
#define IPV6                                                                                                           \
    "((" GROUPS(6) "|::" GROUPS(5) "|" UP_TO(0) GROUPS(4) "|" UP_TO(1) GROUPS(3) "|" UP_TO(2) GROUPS(2) "|" UP_TO(3)   \
        GROUPS(1) "|" UP_TO(4) ")(" GROUP ":" GROUP "|" IPV4 ")|" UP_TO(5) GROUP "|" UP_TO(6) ")"

#define ATOM "[\\w%+'-]+"
#define LABEL "[a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*"
#define EMAIL "^" ATOM "(\\." ATOM ")*@(" LABEL "\\.)+[a-zA-Z]{2,24}$"
// Two hyphens in the third and fourth places mark Punycode, which has rules of its own.
#define HOST_LABEL "(?!..--)[a-zA-Z0-9]([a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
#define HOSTNAME "^" HOST_LABEL "(\\." HOST_LABEL ")*$"

// RFC 3986. `more` is what a class may hold as well, which for an IRI is most of the first plane.
#define URI_CHARACTER(more) "([\\w.~!$&'()*+,;=" more "-]|%" HEX HEX ")"
#define AUTHORITY(more)                                                                                                \
    "//(" URI_CHARACTER(":" more) "*@)?(\\[" IPV6                                                                      \
                                  "\\]|" URI_CHARACTER(more) "*)(:\\d{0,5})?(/" URI_CHARACTER(":@/" more) "*)?"
#define PATH(more) "(?!//)" URI_CHARACTER(":@/" more) "*"
#define QUERY_AND_FRAGMENT(more) "(\\?" URI_CHARACTER(":@/?" more) "*)?(#" URI_CHARACTER(":@/?" more) "*)?"
#define SCHEME "[a-zA-Z][a-zA-Z0-9+.-]*:"
#define URI(start, more) "^" start "(" AUTHORITY(more) "|" PATH(more) ")" QUERY_AND_FRAGMENT(more) "$"
#define SCHEME_OR_NO_COLON "(" SCHEME "|(?![^/?#]*:))"
#define INTERNATIONAL "\\u00a0-\\ud7ff\\uf900-\\ufdcf\\ufdf0-\\uffef"

#define VARIABLE "\\w+(\\.\\w+)*(:[1-9]\\d{0,2}|\\*)?"
#define URI_TEMPLATE "^([\\w!#$&()*+,./:;=?@\\[\\]~-]|%" HEX HEX "|\\{[+#./;?&]?" VARIABLE "(," VARIABLE ")*\\})*$"
#define POINTER "(/([^~]|~[01])*)?"

// What ECMAScript, Python and Rust all read: ranges are within the digits or one case, and groups nest three deep.
#define ESCAPE "\\\\[dDwWsSnrt^$\\\\.*+?()\\[\\]{}|/]"
#define CLASS "\\[\\^?([^\\\\\\[\\]^-]|" ESCAPE "|[01]-[1-9]|a-[b-z]|A-[B-Z])+-?\\]"
#define QUANTIFIER "(([*+?]|\\{(\\d{1,3},?|[01],[1-9]\\d{0,2}|\\d,[1-9]\\d{1,2})\\})[?]?)?"
#define REGEX(group) "([$^|]|([^$^|\\\\*+?()\\[\\]{}]|" ESCAPE "|" CLASS group ")" QUANTIFIER ")*"
#define OR_GROUP(inner) "|\\((\\?:)?" inner "\\)"

static const Format formats[] = {
    {"date", "^" DATE "$", 0},
    {"time", "^" TIME "$", 0},
    {"date-time", "^" DATE "T" TIME "$", 0},
    {"duration", "^P(" DAYS "(" HOURS ")?|" HOURS "|" COUNT "W)$", 0},
    {"uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$", 0},
    {"ipv4", "^" IPV4 "$", 0},
    {"ipv6", "^" IPV6 "$", 0},
    {"email", EMAIL, 0},
    {"idn-email", EMAIL, 0},
    {"hostname", HOSTNAME, 253},
    {"idn-hostname", HOSTNAME, 253},
    {"uri", URI(SCHEME, ""), 0},
    {"uri-reference", URI(SCHEME_OR_NO_COLON, ""), 0},
    {"iri", URI(SCHEME, INTERNATIONAL), 0},
    {"iri-reference", URI(SCHEME_OR_NO_COLON, INTERNATIONAL), 0},
    {"uri-template", URI_TEMPLATE, 0},
    {"json-pointer", "^" POINTER "$", 0},
    {"relative-json-pointer", "^(0|[1-9]\\d*)(#|" POINTER ")$", 0},
    {"regex", "^" REGEX(OR_GROUP(REGEX(OR_GROUP(REGEX(OR_GROUP(REGEX(""))))))) "$", 0},
};

const Format *format_find(const char *name) {
    for (size_t i = 0; i < COUNT_OF(formats); i++)
        if (strcmp(name, formats[i].name) == 0) return &formats[i];
    return NULL;
}

/* SPDX-License-Identifier: Apache-2.0 */
/* Implements every function of NVTX's CORE and CORE2 modules, in terms of the few in events.c. */
#include "core/registry.h"
#include "nvtx/declarations.h"
#include "nvtx/levels.h"
#include "nvtx/package.h"

#define ATTRIBUTES(type, member, chars)                                                            \
    (&(nvtxEventAttributes_t){                                                                     \
        .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE, .messageType = type, .message.member = chars})
#define NARROW(chars) ATTRIBUTES(NVTX_MESSAGE_TYPE_ASCII, ascii, chars)
#define WIDE(chars) ATTRIBUTES(NVTX_MESSAGE_TYPE_UNICODE, unicode, chars)

/* Opens a range. This is a macro, so that a push does not even build its attributes while the agent
 * is disarmed. */
#define PUSH(domain, attributes)                                                                   \
    (xp_only_levels_matter() ? xp_open_level(xp_stack_of(xp_own_thread, xp_number_of(domain)))     \
                             : xp_nvtx_record_push(xp_number_of(domain), attributes))

static int domain_push(nvtxDomainHandle_t domain, xp_attributes attributes) {
    return PUSH(domain, attributes);
}

static inline int domain_pop(nvtxDomainHandle_t domain) {
    if (xp_only_levels_matter())
        return xp_close_level(xp_stack_of(xp_own_thread, xp_number_of(domain)));
    return xp_nvtx_record_pop(xp_number_of(domain));
}

static void mark_ex(xp_attributes attributes) {
    xp_nvtx_mark(NULL, attributes);
}

static void mark_a(const char *chars) {
    xp_nvtx_mark(NULL, NARROW(chars));
}

static void mark_w(const wchar_t *chars) {
    xp_nvtx_mark(NULL, WIDE(chars));
}

static nvtxRangeId_t start_ex(xp_attributes attributes) {
    return xp_nvtx_start(NULL, attributes);
}

static nvtxRangeId_t start_a(const char *chars) {
    return xp_nvtx_start(NULL, NARROW(chars));
}

static nvtxRangeId_t start_w(const wchar_t *chars) {
    return xp_nvtx_start(NULL, WIDE(chars));
}

static void end(nvtxRangeId_t id) {
    xp_nvtx_end(NULL, id);
}

static int push_ex(xp_attributes attributes) {
    return PUSH(NULL, attributes);
}

static int push_a(const char *chars) {
    return PUSH(NULL, NARROW(chars));
}

static int push_w(const wchar_t *chars) {
    return PUSH(NULL, WIDE(chars));
}

static int pop(void) {
    return domain_pop(NULL);
}

/* Returns the name's number in the registry. If it cannot be kept, the next recording reports
 * that. */
static uint32_t keep_name(struct xp_text name) {
    uint32_t number = xp_registry_add(name);
    if (!number)
        xp_declare_lateness();
    return number;
}

static void domain_category_a(nvtxDomainHandle_t domain, uint32_t category, const char *name) {
    xp_registry_name_category(xp_number_of(domain), category, keep_name(xp_text_narrow(name)));
}

static void domain_category_w(nvtxDomainHandle_t domain, uint32_t category, const wchar_t *name) {
    xp_registry_name_category(xp_number_of(domain), category, keep_name(xp_text_wide(name)));
}

static void category_a(uint32_t category, const char *name) {
    domain_category_a(NULL, category, name);
}

static void category_w(uint32_t category, const wchar_t *name) {
    domain_category_w(NULL, category, name);
}

static void name_thread(uint64_t tid, uint32_t name) {
    xp_declare((struct xp_declaration){.type = XP_ENTRY_THREAD_NAME, .name = name, .id = tid});
}

static void thread_a(uint32_t tid, const char *name) {
    name_thread(tid, keep_name(xp_text_narrow(name)));
}

static void thread_w(uint32_t tid, const wchar_t *name) {
    name_thread(tid, keep_name(xp_text_wide(name)));
}

static void *domain_a(const char *name) {
    return xp_handle_of(keep_name(xp_text_narrow(name)));
}

static void *domain_w(const wchar_t *name) {
    return xp_handle_of(keep_name(xp_text_wide(name)));
}

static void *register_a(nvtxDomainHandle_t domain, const char *chars) {
    (void)domain;
    xp_package_note_registration(__builtin_return_address(0));
    return xp_handle_of(xp_registry_add_message(xp_text_narrow(chars)));
}

static void *register_w(nvtxDomainHandle_t domain, const wchar_t *chars) {
    (void)domain;
    return xp_handle_of(xp_registry_add_message(xp_text_wide(chars)));
}

static uint32_t resource_name(const nvtxResourceAttributes_t *attributes) {
    switch (XP_HAS_FIELD(attributes, message) ? attributes->messageType : NVTX_MESSAGE_UNKNOWN) {
    case NVTX_MESSAGE_TYPE_ASCII:
        return keep_name(xp_text_narrow(attributes->message.ascii));
    case NVTX_MESSAGE_TYPE_UNICODE:
        return keep_name(xp_text_wide(attributes->message.unicode));
    case NVTX_MESSAGE_TYPE_REGISTERED:
        return xp_number_of(attributes->message.registered);
    default:
        return 0;
    }
}

static void *create_resource(nvtxDomainHandle_t domain,
                             const nvtxResourceAttributes_t *attributes) {
    if (!attributes || !XP_HAS_FIELD(attributes, identifier))
        return NULL;
    struct xp_declaration resource = {
        .type = XP_ENTRY_RESOURCE,
        .domain = xp_number_of(domain),
        .name = resource_name(attributes),
        .id_type = (uint32_t)attributes->identifierType,
        .id = attributes->identifierType ? attributes->identifier.ullValue : 0,
    };
    if (resource.id_type == NVTX_RESOURCE_TYPE_GENERIC_THREAD_NATIVE && resource.name)
        name_thread(resource.id, resource.name);
    return xp_handle_of(xp_declare(resource));
}

static void destroy_resource(nvtxResourceHandle_t resource) {
    xp_retract(xp_number_of(resource));
}

/* Ignores a call, such as the one that destroys a domain. A destroyed domain keeps its name, since
 * another library may have created the same one. */
static void do_nothing(const void *argument) {
    (void)argument;
}

#define CORE(id, function) [NVTX_CBID_CORE_##id] = (NvtxFunctionPointer)function
const NvtxFunctionPointer xp_nvtx_core[XP_NVTX_CALLBACKS] = {
    CORE(MarkEx, mark_ex),
    CORE(MarkA, mark_a),
    CORE(MarkW, mark_w),
    CORE(RangeStartEx, start_ex),
    CORE(RangeStartA, start_a),
    CORE(RangeStartW, start_w),
    CORE(RangeEnd, end),
    CORE(RangePushEx, push_ex),
    CORE(RangePushA, push_a),
    CORE(RangePushW, push_w),
    CORE(RangePop, pop),
    CORE(NameCategoryA, category_a),
    CORE(NameCategoryW, category_w),
    CORE(NameOsThreadA, thread_a),
    CORE(NameOsThreadW, thread_w),
};

#define CORE2(id, function) [NVTX_CBID_CORE2_##id] = (NvtxFunctionPointer)function
const NvtxFunctionPointer xp_nvtx_core2[XP_NVTX_CALLBACKS] = {
    CORE2(DomainMarkEx, xp_nvtx_mark),
    CORE2(DomainRangeStartEx, xp_nvtx_start),
    CORE2(DomainRangeEnd, xp_nvtx_end),
    CORE2(DomainRangePushEx, domain_push),
    CORE2(DomainRangePop, domain_pop),
    CORE2(DomainResourceCreate, create_resource),
    CORE2(DomainResourceDestroy, destroy_resource),
    CORE2(DomainNameCategoryA, domain_category_a),
    CORE2(DomainNameCategoryW, domain_category_w),
    CORE2(DomainRegisterStringA, register_a),
    CORE2(DomainRegisterStringW, register_w),
    CORE2(DomainCreateA, domain_a),
    CORE2(DomainCreateW, domain_w),
    CORE2(DomainDestroy, do_nothing),
    CORE2(Initialize, do_nothing),
};

/* The payload extension's events have their names in structured data, which is not read. They are
 * recorded all the same, or a plain pop after one of its pushes would close another range. */

static void mark_payload(nvtxDomainHandle_t domain) {
    xp_nvtx_mark(domain, NULL);
}

static int push_payload(nvtxDomainHandle_t domain) {
    return PUSH(domain, NULL);
}

static nvtxRangeId_t start_payload(nvtxDomainHandle_t domain) {
    return xp_nvtx_start(domain, NULL);
}

static uint8_t is_enabled(void) {
    return xp_package_is_enabled(__builtin_return_address(0));
}

const NvtxFunctionPointer xp_nvtx_payload[XP_PAYLOAD_CALLBACKS] = {
    [2] = (NvtxFunctionPointer)mark_payload,
    [3] = (NvtxFunctionPointer)push_payload,
    [4] = (NvtxFunctionPointer)domain_pop,
    [5] = (NvtxFunctionPointer)start_payload,
    [6] = (NvtxFunctionPointer)xp_nvtx_end,
    [XP_PAYLOAD_IS_ENABLED] = (NvtxFunctionPointer)is_enabled,
};

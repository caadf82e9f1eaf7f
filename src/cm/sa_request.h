#pragma once

#include "ib/sa_records.h"

namespace verbatim::cm {

/// `components` says which of the record's fields count.
template <class Record>
Mad sa_request(MadMethod method, SaAttribute attribute, uint64_t components, const Record& record,
               uint32_t transaction) {
  Mad mad{{.base_version = 1,
           .mad_class = MadClass::kAdministration,
           .class_version = kSaClassVersion,
           .method = method,
           .transaction = TransactionId{transaction},
           .attribute = raw(attribute)}};
  mad.write(SaHeader{.components = components}, SaHeader::kOffset);
  mad.write(record, SaHeader::kRecordOffset);
  return mad;
}

}  // namespace verbatim::cm

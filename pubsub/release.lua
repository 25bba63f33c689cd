-- Publishes the marks that are held, if they are overdue or any op asks for them now.
if overdue or batch and ARGV[5] ~= '' then
  send('', '') -- rule: overdue-marks-are-sent
end
return {'', micros}
